# What each medium adds to an env: `scan` to that which checks and shrinks a dataset, and `load` to a loader's.
text:
  # This tokenizers is the newest that transformers takes. The others are raced against it, and install beside it.
  # gigatoken is left out: its cache of words grows without limit in 0.10.0, and fastokens is about as fast.
  scan: &tokenizing {pip: [tokenizers==0.23.3, fastokens==0.3.5, tokie==0.1.4]}
  load: *tokenizing
# These two share their envs. torchcodec comes from pip, as conda's would bring its own PyTorch into an env for CUDA.
# 0.13 is the last whose wheel on PyPI loads beside a PyTorch without CUDA, and it takes no FFmpeg after 8.
audio: &both
  scan: {pip: [av==18.1.1, soundfile==0.14.0]}
  load: {conda: [ffmpeg=8.1.*], pip: [av==18.1.1, soundfile==0.14.0, soxr==1.2.0, torchcodec==0.13.0]}
video: *both
