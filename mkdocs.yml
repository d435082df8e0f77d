site_name: streamcp
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from elsewhere
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            merge_init_into_class: true
            inherited_members: true
            members: false
nav:
  - index.md
  - Tutorials: [getting-started.md, live-pipeline.md, library.md]
  - How-to guides:
      - logs.md
      - models.md
      - labels.md
      - fitting.md
      - kafka.md
      - deployment.md
      - changes.md
      - runbook.md
      - serving.md
      - rollout.md
      - exact.md
      - binary.md
  - Reference: [commands.md, settings.md, input.md, events.md, results.md, metrics.md, api.md, benchmarks.md, glossary.md]
  - Explanation: [guarantees.md, alerts.md, methods.md, architecture.md, alternatives.md]
