# pip install ".[docs]" && mkdocs build --strict
site_name: gnnpipe
site_description: The data pipeline for graph neural networks, in pure PyTorch
site_dir: build/site
hooks: [docs/site/hooks.py]
exclude_docs: site/*.py
not_in_nav: /examples/
watch: [gnnpipe, examples, README.md]
extra_css: [site/style.css]

nav:
  - Home: index.md
  - tutorial.md
  - Data:
      - graphs.md
      - transforms.md
      - datasets.md
      - heterogeneous.md
      - storage.md
  - Training:
      - sampling.md
      - loaders.md
      - batching.md
      - layers.md
      - links.md
      - temporal.md
      - samplers.md
  - Scaling and serving:
      - gpu.md
      - stores.md
      - export.md
  - Other libraries:
      - from-pyg.md
      - from-dgl.md
      - interop.md
  - Reference:
      - reference/graphs.md
      - reference/heterogeneous.md
      - reference/transforms.md
      - reference/files.md
      - reference/sampling.md
      - reference/batching.md
      - reference/loaders.md
      - reference/links.md
      - reference/layers.md
      - reference/export.md
      - reference/stores.md
      - reference/interop.md
  - About:
      - performance.md
      - architecture.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 2

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/docstrings.py]
            docstring_section_style: list
            # One entry may describe several arguments, and some arrive through `**options`.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            line_length: 100
            show_root_heading: true
            show_bases: false
            show_labels: false
            show_source: false
            show_attribute_values: false
            members_order: source
            # A member is listed if it has a docstring, but for these, which serve the package's own modules.
            filters:
              - "!^_"
              - "!^(from_(blocks|parts|relations|topology)|fused_(in|out)|in_any_order|transposed)$"
              - "!^(edge_weights|identity|moved|picking|subgraphs)$"
