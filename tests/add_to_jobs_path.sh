# Bash reads this file when BASH_ENV names it. A job sets its own PYTHONPATH, and this adds a test's folder to that.
python() { PYTHONPATH="$PYTHONPATH:$ADD_TO_JOBS_PATH" command python "$@"; }
