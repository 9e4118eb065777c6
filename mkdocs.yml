# `make docs` builds the site. The README and the changelog stay at the top of the repository, where the pages link to them.
site_name: hypmetric
docs_dir: build/pages
site_dir: build/docs
use_directory_urls: false  # So that the site can be read from the disk.
theme:
  name: mkdocs
  highlightjs: false  # It would be loaded from another host.
nav:
  - Home: README.md
  - Research:
      - docs/runs.md
      - docs/evaluating.md
      - docs/sweeps.md
      - docs/scaling.md
      - docs/data.md
      - docs/encoders.md
      - docs/training-encoders.md
      - docs/extending.md
  - Photos:
      - docs/your-photos.md
      - docs/labelling.md
      - docs/photo-method.md
  - Method and results:
      - docs/method.md
      - docs/heads.md
      - docs/results.md
      - docs/ablations.md
      - docs/performance.md
      - docs/glossary.md
  - Code:
      - docs/python.md
      - docs/reference.md
      - docs/architecture.md
      - docs/compatibility.md
      - CHANGELOG.md
validation:  # With --strict, each of these fails the build.
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # The anchors that GitHub gives.
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/reference]
          options:
            show_root_heading: true
            heading_level: 3
            show_source: false
            filters: ["!^_"]
            merge_init_into_class: true
            docstring_options: {warnings: false}  # Shapes and keywords are described in words, with no annotation.
