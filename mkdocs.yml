site_name: jaxnpu
strict: true
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: ["docs/hooks.py:FencedExamples"]
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_", "!^tree_"]
            heading_level: 3
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Guides:
      - tiling.md
      - transformations.md
      - porting-an-lstm.md
      - testing.md
      - sharding.md
      - testing-without-a-card.md
      - debugging-a-mismatch.md
  - Reference:
      - glossary.md
      - tensors.md
      - formats.md
      - operators.md
      - rnn.md
      - random.md
      - quantised.md
      - comparing.md
      - files.md
      - command-line.md
      - torch-device.md
      - devices.md
      - training.md
      - refusals.md
      - torch_npu.md
      - api.md
  - About:
      - evidence.md
      - differences.md
      - performance.md
      - upgrading.md
      - architecture.md
      - contributing.md
