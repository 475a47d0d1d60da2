# What each medium adds to an env: `scan` to that which checks and shrinks a dataset, and `load` to a loader's.
text:
  # The newest that Mosaic's transformers takes, so that every loader has the same.
  scan: {pip: [tokenizers==0.22.2]}
  load: {pip: [tokenizers==0.22.2]}
# These two share their envs. torchcodec comes from pip, as conda's would bring its own PyTorch into an env for CUDA.
audio: &both
  scan: {pip: [av==18.1.1, soundfile==0.14.0]}
  load: {conda: [ffmpeg=9.0.*=lgpl*], pip: [av==18.1.1, soundfile==0.14.0, soxr==1.2.0, torchcodec==1.0.0]}
video: *both
