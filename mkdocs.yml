site_name: scenerec_rs
site_dir: build/site
use_directory_urls: false # The site then opens without a web server.
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  /*.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn

nav:
  - Overview: README.md
  - Guides: [classify.md, backbone.md, search.md, maps.md, raster-labels.md]
  - Reference:
      - command-line.md
      - api.md
      - reference.md
      - inputs.md
      - methods.md
      - scaling.md
      - model-format.md
      - vlfeat.md
  - Measurements: [benchmarks.md, reproduction/README.md]
  - Development: [CONTRIBUTING.md, architecture.md, CHANGELOG.md]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false # Dataclasses and subclasses inherit parameters.
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
