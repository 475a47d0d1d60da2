channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - scipy=1.17.1
  - matplotlib-base=3.11.2
  - jinja2=3.1.6
  - psutil=7.2.2
