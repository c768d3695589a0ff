"""MFA, SSO, `aws login` and exported keys."""

import hashlib
import json
import os
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shiftbook.clients.connection import Clients
from shiftbook.errors import ApiError
from shiftbook.sandbox import ACCESS_KEY, ACCOUNT
from shiftbook.settings import load_settings
from support.account import temporary_keys, use_profile
from support.bench import ZONE_A
from support.holds import STARTING, THROUGH_THE_PROXY, start
from support.roles import make_role
from support.waiting import eventually

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {ACCESS_KEY}"


@pytest.fixture
def prompts(registered):
    """An MFA profile, and the threads in which its code was asked for."""
    role, threads = make_role(registered.iam, registered.eks, "on-call", ["system:masters"]), []
    device = f"arn:aws:iam::{ACCOUNT}:mfa/me"
    use_profile(registered, f"role_arn = {role}\nmfa_serial = {device}\nsource_profile = keys\n[profile keys]\n{KEYS}")

    def type_the_code(prompt):
        threads.append(threading.current_thread().name)
        return "123456"

    with patch("getpass.getpass", type_the_code):
        yield threads


def test_an_mfa_code_is_asked_for_once_and_at_the_start(registered, prompts):
    assert registered.run("status").code == 0
    assert registered.do("recover").code == 0
    assert prompts == ["MainThread"]
    assert len(list((registered.folder / ".aws/cli/cache").glob("*.json"))) == 1


def test_a_drill_asks_for_a_new_mfa_session_and_refuses_if_that_is_too_short(registered, prompts):
    registered.switch(role_lifetime=1200)
    assert registered.do("recover").code == 0
    ran = registered.do("drill", "--zone", ZONE_A, "--duration", "30m", "--dry-run")
    assert ran.json["outcome"] == "skipped", ran.text
    assert "duration_seconds" in ran.problems, ran.text
    assert len(prompts) == 2, ran.text
    registered.switch(role_lifetime=3600)
    assert registered.do("drill", "--zone", ZONE_A, "--duration", "30m", "--dry-run").code == 0
    assert len(prompts) == 3


def test_with_nobody_to_ask_an_mfa_session_is_used_to_its_end(registered, prompts):
    registered.switch(role_lifetime=300)
    assert registered.do("recover").code == 0
    os.environ["PREFECT__FLOW_RUN_ID"] = "as under a worker"
    assert registered.do("recover").code == 0
    assert len(prompts) == 1


def test_a_role_from_temporary_keys_is_not_counted_on_to_renew(registered):
    keys = "\n".join(f"{key.lower()} = {value}" for key, value in temporary_keys(registered).items())
    role = f"arn:aws:iam::{ACCOUNT}:role/on-call"
    use_profile(registered, f"role_arn = {role}\nsource_profile = keys\n[profile keys]\n{keys}")
    assert "credentials end" in registered.do("drill", "--zone", ZONE_A, "--duration", "1h", "--dry-run").problems


def test_a_drill_that_would_outlive_exported_keys_is_refused(registered):
    registered.switch(role_lifetime=620)
    os.environ.update(temporary_keys(registered))
    ran = registered.do("drill", "--zone", ZONE_A, "--duration", "10m", "--dry-run")
    assert ran.json["outcome"] == "skipped", ran.text
    assert "credentials end" in ran.problems, ran.text


@pytest.mark.timeout(60)
@pytest.mark.parametrize("expiry", ["known", "not known"])
def test_expired_keys_shift_nothing_and_say_so(registered, expiry):
    registered.configure(zones={ZONE_A: "usw2-az2"}, cluster_arn=f"arn:aws:eks:us-west-2:{ACCOUNT}:cluster/sandbox")
    registered.switch(role_lifetime=0)
    keys = temporary_keys(registered)
    os.environ.update({key: value for key, value in keys.items() if expiry == "known" or "EXPIRATION" not in key})
    for ran in (start(registered), registered.run(*STARTING[:3], "us-west-2b", *STARTING[4:])):
        assert ran.code == 3, ran.text
        assert "may be shifted" not in ran.text
        assert "Log in again; nothing was shifted." in ran.text


def test_a_run_takes_up_keys_that_were_renewed_meanwhile(registered):
    def log_in():
        keys = temporary_keys(registered)
        lines = [f"{key.lower()} = {value}" for key, value in keys.items() if "EXPIRATION" not in key]
        Path("credentials").write_text("\n".join(["[me]", *lines]))

    log_in()
    use_profile(registered, "")
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = "credentials"
    clients = Clients(load_settings()).check_identity()
    registered.sandbox.control("log-out")
    with pytest.raises(ApiError, match="Log in again"):
        eventually(clients.reach_kubernetes)  # the API server remembers a token for a second
    log_in()
    clients.reach_kubernetes()
    assert clients.eks.describe().registered


def test_an_expired_sso_login_is_not_blamed_on_an_access_entry(registered):
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    get_token = {"command": "sh", "args": ["-c", "echo The SSO session has expired >&2; exit 255"]}
    config["users"][0]["user"] = {"exec": get_token | {"apiVersion": "client.authentication.k8s.io/v1beta1"}}
    Path("kubeconfig").write_text(json.dumps(config))
    os.environ["KUBECONFIG"] = "kubeconfig"
    registered.configure(kubernetes=THROUGH_THE_PROXY)
    ran = registered.run("audit")
    assert ran.code == 3, ran.text
    assert "log in again" in ran.err.lower()
    assert "access entry" not in ran.err

    start_url = "https://start.test"
    sso = f"sso_start_url = {start_url}\nsso_region = us-west-2\nsso_account_id = {ACCOUNT}\nsso_role_name = on-call"
    use_profile(registered, sso)
    registered.configure()
    ran = start(registered)
    assert ran.code == 3
    assert "aws sso login --profile me" in ran.text
    assert "nothing was shifted" in ran.text


def test_aws_login_works(registered):
    session = f"arn:aws:iam::{ACCOUNT}:user/me"
    use_profile(registered, f"login_session = {session}")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    keys = {"accessKeyId": ACCESS_KEY, "secretAccessKey": ACCESS_KEY, "sessionToken": "token", "accountId": ACCOUNT}
    token = {
        "accessToken": keys | {"expiresAt": f"{datetime.now(UTC) + timedelta(minutes=15):%Y-%m-%dT%H:%M:%SZ}"},
        "refreshToken": "refresh",
        "clientId": "arn:aws:signin:::devtools/same-device",
        "dpopKey": ec.generate_private_key(ec.SECP256R1()).private_bytes(*pem).decode(),
    }
    (cache := registered.folder / ".aws/login/cache").mkdir(parents=True)
    (cache / f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(json.dumps(token))
    ran = registered.start_installed(*STARTING, "--dry-run").finish()
    assert ran.code == 0, ran.text
