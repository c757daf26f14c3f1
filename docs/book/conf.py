"""Sphinx's settings."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

from lcbhd import __version__ as release

project = "lcbhd"
extensions = ["myst_nb"]
exclude_patterns = [".tree"]
smartquotes = False  # it would turn the dashes of an option into one

myst_enable_extensions = ["dollarmath", "html_image", "strikethrough"]
myst_dmath_double_inline = True
myst_dmath_allow_labels = False
myst_heading_anchors = 4
suppress_warnings = ["myst.strikethrough"]  # says only that LaTeX output would lack it

nb_execution_mode = "off"
nb_merge_streams = True
nb_render_markdown_format = "myst"
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"

html_theme = "furo"
html_title = f"lcbhd {release}"
html_copy_source = html_show_copyright = html_use_index = False
html_math_renderer = "katex"
html_static_path = ["static"]
html_css_files = ["katex/dist/katex.min.css", "book.css"]
# A search result quotes its page, which a browser refuses to fetch from a disk.
QUOTE = 'DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = location.protocol !== "file:";'
html_js_files = ["katex/dist/katex.min.js", "formulae.js", (None, {"body": QUOTE})]


def write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    """Bare TeX, which static/formulae.js typesets."""
    tag = "div" if isinstance(node, nodes.math_block) else "span"
    writer.body.append(f'<{tag} class="math">{writer.encode(node.astext())}</{tag}>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("katex", (write_formula, None), (write_formula, None))
