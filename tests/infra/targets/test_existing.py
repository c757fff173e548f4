import subprocess
import sys

import pulumi
import pytest

from tests.support.mocks import deploy, shipped, write_release
from tunedock.cli import build_parser
from tunedock_infra.stack import certificates

TARGET = {"target": "kubernetes", "kubernetes": {"context": "kind", "image": "serving:1", "store": "store"}}
KEY = "a-key-of-ample-length"


@pytest.fixture
def stack(tmp_path):
    def run(model=None, secrets=None, release=None, **settings):
        models = {"sentiment": {"release": write_release(tmp_path, **release or {}), **(model or {})}}
        return deploy(tmp_path, TARGET | {"models": models} | settings, secrets)

    return run


def container(deployed):
    return deployed.one("Deployment").inputs["spec"]["template"]["spec"]["containers"][0]


def test_the_shipped_stack_file_deploys_with_no_models(tmp_path):
    deployed = deploy(tmp_path, shipped("local"))
    assert deployed.all("Namespace") and not deployed.all("Deployment") and deployed.outputs["urls"] == {}


def test_a_pod_is_told_its_digest_and_batching_in_words_that_serve_takes(stack):
    settings = {"workers": 2, "batch_size": 8, "batch_delay_ms": 5}
    arguments = build_parser().parse_args(container(stack(settings | {"cpu": 6}))["args"])
    assert {key: getattr(arguments, key) for key in settings} == settings
    assert (arguments.digest, arguments.archive.stem, arguments.threads) == ("a" * 64, "a" * 64, 3)


def test_pods_start_only_after_their_archive_is_stored(stack):
    deployed = stack()
    assert deployed.one("Archive") in deployed.waits_for(deployed.one("Deployment"))


def test_a_new_release_touches_only_the_archive_and_the_pods(stack):
    assert stack().differs_from(stack(release={"digest": "b"})) == {"Archive", "Deployment"}


def test_adapters_share_one_upload_of_their_base_and_their_pods_wait_for_it(tmp_path):
    base = {"digest": "c" * 64, "size": 10**9}
    models = {
        name: {"release": write_release(tmp_path, name, digest, size=10**6, base=base)}
        for name, digest in (("quotes", "a"), ("poems", "b"))
    }
    deployed = deploy(tmp_path, TARGET | {"models": models})
    (upload,) = (each for each in deployed.all("Archive") if each.inputs["digest"] == base["digest"])
    for deployment in deployed.all("Deployment"):
        pod = deployment.inputs["spec"]["template"]["spec"]["containers"][0]
        assert upload in deployed.waits_for(deployment) and f"--base=/store/{base['digest']}.mar" in pod["args"]
        assert int(pod["resources"]["limits"]["memory"].removesuffix("Mi")) > 3000


def test_the_metrics_port_is_behind_no_service(stack):
    assert [port["targetPort"] for port in stack().one("Service").inputs["spec"]["ports"]] == ["http"]


def test_a_given_certificate_is_used_and_has_to_match_its_key(stack):
    authority = certificates.new_authority()
    pair = certificates.new_server_certificate(authority, ["models.example.org"])
    model = {"exposure": "public", "hostname": "models.example.org"}
    deployed = stack(model, {"tls_key": pair.key}, tls_certificate=pair.certificate)
    assert deployed.one("Secret", "sentiment--public").inputs["stringData"]["tls.crt"] == pair.certificate
    assert deployed.outputs["urls"] == {"sentiment": "https://models.example.org/predictions/sentiment"}
    assert not deployed.all("Authority") and "PRIVATE KEY" not in deployed.in_clear()
    with pytest.raises(pulumi.RunError, match="tls_key is not the key of tls_certificate"):
        stack(model, {"tls_key": authority.key}, tls_certificate=pair.certificate)


def test_a_certificate_is_renewed_in_its_last_year(monkeypatch):
    def is_due():
        pair = certificates.new_server_certificate(certificates.new_authority(), ["203.0.113.9"])
        return certificates.needs_renewal(pair.certificate)

    assert not is_due()
    monkeypatch.setattr(certificates, "_SERVER_DAYS", 300)
    assert is_due()


def test_given_keys_stay_secret(stack):
    deployed = stack(secrets={"api_keys": f"{KEY}, {KEY}-2"})
    assert deployed.one("Secret").inputs["stringData"]["keys"] == f"{KEY},{KEY}-2"
    assert deployed.outputs["api_key"] == KEY
    assert KEY not in deployed.in_clear()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": {"replica": 2}}, "models.sentiment: unknown key 'replica'. Did you mean 'replicas'"),
        ({"model": {"replicas": 0}}, "models.sentiment.replicas: .* greater than or equal to 1, got 0"),
        ({"model": {"release": "gone.json"}}, "models.sentiment.release: there is no release file at gone.json"),
        ({"release": {"archive_format": 99}}, "Upgrade tunedock and the serving image"),
        ({"models": {"My Model": {"release": "x.json"}}}, "'My Model' cannot be a name"),
        ({"modles": {}}, "Did you mean 'models'"),
        ({"kubernetes": {"image": "x", "store": "x"}}, "kubernetes.context: this key is required"),
        ({"api_keys": KEY}, "in clear"),
        ({"secrets": {"api_keys": "short"}}, "at least 16 characters"),
    ],
)
def test_a_mistake_names_its_key(stack, arguments, message):
    with pytest.raises(pulumi.RunError, match=message):
        stack(**arguments)


def test_the_program_loads_no_model_library():
    script = "import sys, tunedock_infra.program; assert not {'torch', 'transformers', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
