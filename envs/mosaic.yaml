channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2.1.3
  - pillow=12.3.0
  - psutil=7.2.2
  - pip
  - pip:
      - mosaicml-streaming==0.13.0
      - tokenizers==0.22.2 # the newest that Mosaic's transformers takes
      - boto3==1.45.11
      - botocore==1.45.11
