channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - pycurl=7.47.0
  - tqdm=4.70.1
  - botocore=1.43.90
  - pip
  - pip:
      - braceexpand==0.1.7
      - pillow-avif-plugin==1.6.0
      - pillow-heif==1.8.1 # a later one would have pip replace Pillow
      - pyarrow==27.0.0
      - pyyaml==6.0.5
