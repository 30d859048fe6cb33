site_name: fastem
site_description: Expectation-maximization at vector speed
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: results/*.md
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: docs
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
nav:
  - Getting started: index.md
  - Moving from scikit-learn: from-scikit-learn.md
  - Choosing a model: choosing.md
  - Models:
      - Gaussian mixtures: gaussian.md
      - Counts and categories: counts.md
      - Censored data: censored.md
      - Mixtures of experts: experts.md
      - Hidden Markov models: hmm.md
      - Factor models: factor.md
      - Your own EM model: own-model.md
  - How a fit runs: fitting.md
  - Standard errors and summaries: uncertainty.md
  - Plots: plots.md
  - Large data: large-data.md
  - Embedding fastem in a package: embedding.md
  - Performance: performance.md
  - Formulas: formulas.md
  - Architecture: architecture.md
  - API reference: api.md
