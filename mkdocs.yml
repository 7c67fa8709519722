site_name: xsdm
site_description: Species distribution modelling, native to xarray
theme:
  name: readthedocs
  highlightjs: false
extra_css: [tables.css]
markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: true
            force_inspection: true
            show_source: false
            show_bases: false
            heading_level: 3
validation:
  anchors: warn
nav:
  - Getting started: index.md
  - Guide:
      - Reading predictors: predictors.md
      - Records: records.md
      - Downloads: downloads.md
      - Preparing data: data.md
      - Fitting and judging models: models.md
      - Surveys, counts and communities: surveys.md
      - Maps and scenarios: maps.md
      - Time, depth and surroundings: time.md
      - Why here, and how sure: explain.md
      - From maps to decisions: decisions.md
      - Comparing niches: niches.md
      - The two papers: papers.md
      - Scaling up: scaling.md
      - The command line: command-line.md
  - Reference:
      - Algorithms: algorithms.md
      - Conventions: conventions.md
      - Coming from R or elapid: coming-from.md
      - The model file: model-file.md
      - API: api.md
      - Architecture: architecture.md
  - Benchmarks:
      - Running them: benchmarks/index.md
      - The default job: benchmarks/job.md
      - Accuracy: benchmarks/accuracy.md
      - Study area and target groups: benchmarks/study_area.md
      - Surveys and communities: benchmarks/surveys.md
      - Counts: benchmarks/counts.md
      - Which folds to trust: benchmarks/folds.md
      - Dated layers: benchmarks/dated.md
      - Surroundings: benchmarks/focal.md
      - Explanations and intervals: benchmarks/explanations.md
      - Zones: benchmarks/zonal.md
      - Niches: benchmarks/niches.md
      - Each interface: benchmarks/interfaces.md
      - Maps: benchmarks/maps.md
      - Other shapes of input: benchmarks/shapes.md
      - Fitting: benchmarks/fits.md
      - Raster calls: benchmarks/rasters.md
      - Table calls: benchmarks/tables.md
      - Continental scale: benchmarks/scale.md
      - Start-up: benchmarks/startup.md
