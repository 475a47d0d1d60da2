channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - pycurl=7.47.0
  - tqdm=4.70.1
