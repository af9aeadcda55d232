"""The commands for reviewers: `review` and `sample`."""

import getpass
import signal
from typing import Annotated

import typer

from platelog.cli.parameters import LogArgument, ServingOption, split_names


def serve_review_app(
    log_directory: LogArgument,
    reviewer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Recorded with each verdict; by default your login name.")
    ] = None,
    sample_size: Annotated[
        int | None, typer.Option("--sample", metavar="N", min=1, help="Audit a random sample of N meals.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of the sample.")] = 1,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port on 127.0.0.1; 0 selects a free port.")
    ] = 0,
    serving: ServingOption = None,
) -> None:
    """Review and correct days and meals in the browser. It can run at the same time as `watch`."""
    from platelog.filesystem import Directory
    from platelog.incremental.republish import Republisher
    from platelog.review.server import open_review_server
    from platelog.store.log import LogStore

    store = LogStore(Directory(log_directory))
    reviewer_name = (reviewer or "").strip() or getpass.getuser()
    audit_parameters = f"&show=audit&sample={sample_size}&seed={seed}" if sample_size else ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_review_server(store, Republisher(store), reviewer_name, port, serving) as (server, url):
        print(f"Open {url}{audit_parameters}\nEvery verdict is saved at once. Ctrl-C stops the app.", flush=True)
        server.run()


def sample_days(
    log_directory: LogArgument,
    day_count: Annotated[int, typer.Option("--days", metavar="N", min=1, help="The number of days to draw.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed. Keep it when you enlarge the sample.")] = 1,
    strata: Annotated[str, typer.Option("--by", metavar="COLUMNS", help="Stratify by site, wave or site,wave.")] = "",
) -> None:
    """Draw and store a random sample of days, which reviewers sign off and `stats` corrects the cohort by."""
    from platelog.analysis.day_sampling import draw_sample
    from platelog.analysis.reader import open_log
    from platelog.errors import LogNotFoundError
    from platelog.store.day_samples import load_sample, save_sample

    reader = open_log(log_directory)
    if not reader.directory.exists("_state"):
        raise LogNotFoundError(reader.directory.name)
    previous = load_sample(reader.directory)
    sample = draw_sample(reader, day_count, seed, split_names(strata), getpass.getuser())
    save_sample(reader.directory, sample)
    print(f"Drew {len(sample.days):,} of {sample.population_count:,} worn days with seed {seed}.")
    if previous:
        kept_keys = {day.key for day in previous.days} & {day.key for day in sample.days}
        print(f"It replaces the earlier sample, and keeps {len(kept_keys):,} of its {len(previous.days):,} days.")
    print(f"To sign them off, open Audit in: platelog review {log_directory}")
