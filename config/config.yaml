# Defaults for --config. README.md in this folder explains every setting.
study: quick
results_dir: results
data_dir: null # the study's own, or else resources/
stage_dir: null
device: auto
cluster: null
