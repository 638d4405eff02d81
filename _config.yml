title: Latent Planning
author: The OWPA book's authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_build, ".*", "**.ipynb_checkpoints"]

# The one place for the repository's address, as https://github.com/OWNER/NAME.
# Once it is set, each chapter gets a Colab link.
repository:
  url: ""

# `owpa book` executes the chapters itself, and fails if one does.
execute:
  execute_notebooks: "off"
bibtex_bibfiles: [book/references.bib]
parse:
  myst_enable_extensions: [dollarmath, colon_fence, substitution, deflist]
launch_buttons:
  binderhub_url: ""
sphinx:
  extra_extensions: [owpa_utils.publishing.self_contained]
  config:
    html_math_renderer: mathml
    html_context: {default_mode: auto}
    html_static_path: [book/_static]
    html_css_files: [owpa.css]
    nb_render_markdown_format: myst
    myst_heading_anchors: 3
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
