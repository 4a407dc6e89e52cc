site_name: kanmix
site_description: Composable token mixers for MetaFormer-style vision backbones
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members: false
            docstring_options: { warn_missing_types: false }
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
  - Runs:
      - training.md
      - recipes.md
      - data.md
      - pretrained.md
      - predicting.md
      - checkpoints.md
      - dense.md
      - export.md
  - Mixers:
      - mixers.md
      - own-mixers.md
      - plugins.md
      - vik.md
      - swap.md
      - inherit.md
      - distillation.md
      - transformers.md
      - compare.md
      - results.md
      - performance.md
  - KAN layers:
      - kan.md
      - bases.md
      - formulas.md
      - explain.md
      - examples.md
  - api.md
  - contributing.md
