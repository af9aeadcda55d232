import psutil


def test_job_server_listens_only_on_loopback(flink):
    [job_server] = [child for child in psutil.Process().children() if "--flink-master" in child.cmdline()]
    addresses = [
        connection.laddr for connection in job_server.net_connections() if connection.status == psutil.CONN_LISTEN
    ]
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert any(f"--job_endpoint=127.0.0.1:{address.port}" in flink for address in addresses)
