channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - botocore=1.43.90
  - pip
  - pip:
      - fsspec==2026.9.0
      - pandas==3.1.2
      - pyarrow==27.0.0
      - pydantic==2.14.4 # iter_torch_batches imports Ray Train, which needs it
      - ray==2.61.0 # fsspec, pandas and pyarrow are its extra `data`
      - s3torchconnector==1.5.0
