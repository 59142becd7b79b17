"""Sphinx settings. The build needs no network, and runs the tutorials and the gallery."""

from importlib.metadata import version as installed_version

project = "scpca_ext"
copyright = "2027, the scpca_ext developers"
release = installed_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "tables", "**/.ipynb_checkpoints"]
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_rtype = False
myst_heading_anchors = 2
nb_execution_mode = "force"
nb_output_stderr = "remove"
nb_execution_timeout = 600
nb_execution_raise_on_error = True

html_theme = "furo"
html_title = "scpca_ext"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
