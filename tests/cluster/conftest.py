import re
import subprocess
import time
from pathlib import Path

import pytest

JOB_SERVER_PATH = Path(__file__).parents[2] / "infra" / "flink" / "job-server"
STARTUP_TIMEOUT_SECONDS = 120


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    """Beam's flags for a real Flink at parallelism 2. Its Python workers run in the process that submits the job."""
    subprocess.run([JOB_SERVER_PATH, "--fetch"], check=True)
    directory = tmp_path_factory.mktemp("flink")
    log_path = directory / "job-server.log"
    command = [
        JOB_SERVER_PATH,
        "--job-host",
        "127.0.0.1",
        "--job-port",
        "0",
        "--artifacts-dir",
        directory / "artifacts",
    ]
    with log_path.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not (match := re.search(r"JobService started on \S+:(\d+)\n", log_path.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.1)
            yield [
                "--runner=PortableRunner",
                f"--job_endpoint=127.0.0.1:{match[1]}",
                "--environment_type=LOOPBACK",
                "--parallelism=2",
            ]
        finally:
            server.terminate()
