from pymc_conjugate import __version__

project = "pymc_conjugate"
release = __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
exclude_patterns = ["_build", "measured"]
html_theme = "pydata_sphinx_theme"
myst_heading_anchors = 2
autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
