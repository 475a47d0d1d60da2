# Defaults for --config. README.md in this folder explains every setting.
study: quick
results_dir: results
data_dir: null # the study's own, or else resources/
stage_dir: null
device: auto
cluster: null
only: [] # such as loader=ffcv,dali
rerun: [] # as `only`; these cells are measured again
measure: true # false only reports the records that there are
