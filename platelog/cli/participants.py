"""The commands that withdraw and rename a participant: `forget` and `rename`."""

import shlex
from datetime import datetime
from typing import Annotated

import typer

from platelog.cli.parameters import LogArgument
from platelog.errors import PlatelogError


def forget_participant(
    log_directory: LogArgument,
    participant_id: Annotated[str, typer.Argument(metavar="ID", help="The name of the participant's directory.")],
    start_date: Annotated[
        datetime | None,
        typer.Option("--from", formats=["%Y-%m-%d"], metavar="DATE", help="Withdraw only this day and later days."),
    ] = None,
    skip_confirmation: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    not_renamed: Annotated[
        bool, typer.Option("--not-renamed", help="Another id with the same frames is a different person.")
    ] = False,
) -> None:
    """Withdraw a participant from the log permanently. The images in the study directory are not changed."""
    from platelog.filesystem import Directory
    from platelog.incremental.holdings import find_holders, open_last_study
    from platelog.incremental.renaming import find_new_id
    from platelog.incremental.republish import Republisher
    from platelog.incremental.withdrawal import collect_frames, plan_withdrawal, record_withdrawal
    from platelog.store.lease import LeaseHeldError
    from platelog.store.log import LogStore
    from platelog.study.calibration_file import CALIBRATION_PATH, has_participant_factor

    store = LogStore(Directory(log_directory))
    republisher = Republisher(store)
    study = open_last_study(store)
    republisher.require_participant(participant_id)
    withdrawal = plan_withdrawal(store, participant_id, start_date.date() if start_date else None)
    frames = collect_frames(store, withdrawal, study)
    frame_ids_by_holder = find_holders(store, frames, participant_id)
    new_id = None if not_renamed else find_new_id(store, study, participant_id, list(frame_ids_by_holder))
    if new_id:
        rename_command = shlex.join(["platelog", "rename", log_directory, participant_id, new_id])
        raise PlatelogError(
            f"The directory of {participant_id!r} is gone and {new_id!r} has its frames, as after a rename. "
            f"Nothing was removed. `{rename_command}` keeps the meals under the new id; to withdraw that person, "
            f"then forget {new_id!r}. If they are two people, add --not-renamed."
        )

    row_counts = ", ".join(f"{count:,} {table}" for table, count in withdrawal.rows.items() if count) or "no rows"
    date_range = f" from {withdrawal.since} on" if start_date else ""
    print(f"This removes {participant_id}{date_range}: {row_counts}, and their corrections.")
    for holder_id, frame_ids in frame_ids_by_holder.items():
        print(f"{len(frame_ids):,} frames also go from {holder_id}, who has the same ones, with any meals in them.")
    if frame_ids_by_holder:
        print(f"If those are not {participant_id}'s frames, first use `platelog retract`, or periods.csv and a run.")
    if not skip_confirmation:
        typer.confirm("It cannot be undone, and later runs will leave those frames out. Go on?", abort=True)

    receipt_path = record_withdrawal(store, withdrawal, frames)
    try:
        republisher.apply_withdrawals()
    except LeaseHeldError:
        print(
            f"Noted in {receipt_path}. The job that is writing to the log applies it: a watcher now, a run at its end. "
            "If that job is stopped first, repeat this command."
        )
    else:
        print(f"Done. The receipt is {store.directory.name.rstrip('/')}/{receipt_path}.")
    print("Their photos in the study, and any reports and exports that you have made, are yours to delete.")
    if has_participant_factor(study, participant_id):
        print(f"The study's {CALIBRATION_PATH} was fitted to their servings and names them. Calibrate without them.")


def rename_participant(
    log_directory: LogArgument,
    old_id: Annotated[str, typer.Argument(metavar="OLD", help="The participant's id in the log.")],
    new_id: Annotated[str, typer.Argument(metavar="NEW", help="The new name of the participant's directory.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="OLD and NEW are one person, although NEW has frames that OLD does not.")
    ] = False,
) -> None:
    """Move a participant's meals and corrections to a new id, after renaming their directory. No model runs."""
    from platelog.filesystem import Directory
    from platelog.incremental.republish import Republisher
    from platelog.store.log import LogStore

    republisher = Republisher(LogStore(Directory(log_directory)))
    is_recomputed = republisher.rename_participant(old_id, new_id, merge)
    print(f"{old_id} is now {new_id} in the log. Use {new_id} for their directory and in the study's sheets.")
    if not is_recomputed:
        print("The rows were moved as they were. `platelog run` on the study derives them again.")
