"""The Beam metrics of all pipelines. A retried bundle is counted again."""

from apache_beam.metrics import Metrics

from platelog.schemas.signatures import Signature

NAMESPACE = "platelog"

frames_screened = Metrics.counter(NAMESPACE, "frames_screened")
files_rejected = Metrics.counter(NAMESPACE, "files_rejected")
participant_failures = Metrics.counter(NAMESPACE, "participant_failures")
updates_committed = Metrics.counter(NAMESPACE, "updates_committed")
commit_milliseconds = Metrics.distribution(NAMESPACE, "commit_milliseconds")


def count_model_call(signature: Signature, image_count: int) -> None:
    Metrics.counter(NAMESPACE, f"{signature.name}_calls").inc()
    Metrics.counter(NAMESPACE, f"{signature.name}_images").inc(image_count)
