"""Record the project's latest run COUNT more times: copy_run.py COUNT"""

import sys

from ctk.jobs.folder import new_run_id
from ctk.runs import lookup

original = lookup.find_cached(None)
for _ in range(int(sys.argv[1])):
    run = original.run.model_copy(update={"id": new_run_id()})
    copy = original.model_copy(update={"run": run})
    copy.save()
    copy.save_job(original.job())
