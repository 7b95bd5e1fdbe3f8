"""Job streams: take jobs from a broker, run them, report them, and recover when it goes away."""

from batchpool.stream._backoff import Backoff
from batchpool.stream._job import Job
from batchpool.stream._job_stream import JobStream, StreamStats, stream_jobs
from batchpool.stream._source import JobLostError, JobReader, JobSource, Report

__all__ = [
    "Backoff",
    "Job",
    "JobLostError",
    "JobReader",
    "JobSource",
    "JobStream",
    "Report",
    "StreamStats",
    "stream_jobs",
]
