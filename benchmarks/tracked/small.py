"""For asv: one small fit, and the studies that take thousands of them."""

import fastsvm
from benchmarks.support import studies

timeout = 300


class SmallData:
    param_names, params = ["job", "data"], [list(studies.JOBS), list(studies.DATA)]

    def setup(self, job: str, data: str) -> None:
        self.time_job(job, data)  # compiles

    def time_job(self, job: str, data: str) -> None:
        studies.JOBS[job](fastsvm.SVC, fastsvm, *studies.load(data))

    def peakmem_job(self, job: str, data: str) -> None:
        self.time_job(job, data)

    time_job.repeat = 2, 10, 3.0
