// Typesets the TeX in each element of the class "math". A faulty formula is shown in red.
document.addEventListener("DOMContentLoaded", () => {
  for (const formula of document.querySelectorAll(".math")) {
    const displayMode = formula.tagName === "DIV";
    katex.render(formula.textContent, formula, { displayMode, throwOnError: false, strict: false });
  }
});
