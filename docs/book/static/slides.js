// Starts reveal.js, and gives each slide the largest text at which it does not overflow.
const LARGEST = 30, SMALLEST = 12; // pixels, on a slide that is 1280 wide, or 600 if upright
const upright = matchMedia("(orientation: portrait)");
const size = () => (upright.matches ? { width: 600, height: 1040 } : { width: 1280, height: 720 });
const overflows = (box) =>
  box.scrollHeight > box.clientHeight + 1 || box.scrollWidth > box.clientWidth + 1;

function shrink(element, from, tooLarge) {
  for (let pixels = from; pixels >= SMALLEST; pixels--) {
    element.style.fontSize = `${pixels}px`;
    if (!tooLarge()) return;
  }
}

function fit(slide) {
  const content = slide.querySelector(".content"), image = content.querySelector(":scope > img");
  // A figure that is not much wider than it is tall goes beside its text.
  const narrow = image && image.naturalWidth < 1.6 * image.naturalHeight;
  const onlyNotice = content.children.length === 2 && content.querySelector(".notice");
  content.classList.toggle("beside", Boolean(narrow && onlyNotice && !upright.matches));
  // One wide formula or table shrinks alone, so that the text around it stays large.
  const rigid = [...content.querySelectorAll("div.math, pre, table")];
  for (const each of rigid) each.style.fontSize = "";
  content.style.fontSize = `${LARGEST}px`;
  const tooWide = (each) => each.scrollWidth > each.parentElement.clientWidth + 1;
  for (const each of rigid.filter(tooWide)) {
    shrink(each, parseInt(getComputedStyle(each).fontSize), () => tooWide(each));
    each.style.fontSize = `${parseInt(each.style.fontSize) / LARGEST}em`;
  }
  shrink(content, LARGEST, () => overflows(content));
}

function fitAll() {
  Reveal.configure(size());
  for (const slide of Reveal.getSlides()) fit(slide);
}

addEventListener("load", async () => {
  document.body.classList.add("fitting"); // lays out the hidden slides too, and loads their fonts
  await Reveal.initialize({
    ...size(), hash: true, center: false, margin: 0.02, transition: "none", slideNumber: "c/t",
    scrollActivationWidth: null,
  });
  await document.fonts.ready;
  const refit = () => {
    document.body.classList.add("fitting");
    fitAll();
    document.body.classList.replace("fitting", "fitted");
  };
  refit();
  upright.addEventListener("change", refit);
});
