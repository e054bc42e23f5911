"""The files in cluster/, against the schemas of KubeRay and Ray, and for what keeps them private."""

import gzip
import json
import re
import shlex
import subprocess
from importlib.metadata import distribution, version
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from rayrec.version import __version__

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
KUBERNETES = ["raycluster.yaml", "rayjob.yaml", "cronjob.yaml"]


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def nested(value):
    """Every mapping in a document."""
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nested(child)


def values_of(key, document):
    return [mapping[key] for mapping in nested(document) if key in mapping]


def closed(schema):
    """Kubernetes drops unknown keys without a word, and the schemas as published accept them."""
    if "properties" in schema:
        schema = {"additionalProperties": False} | schema
        schema["properties"] = {name: closed(child) for name, child in schema["properties"].items()}
    children = ("items", "additionalProperties")
    return schema | {key: closed(schema[key]) for key in children if isinstance(schema.get(key), dict)}


def block(**properties):
    return {"type": "object", "properties": properties}


def custom_resource(path):
    with gzip.open(path) as file:
        definition = yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    schema = next(entry for entry in definition["versions"] if entry["name"] == "v1")["schema"]["openAPIV3Schema"]
    schema["properties"] |= {
        "apiVersion": {"const": f"{definition['group']}/v1"},
        "kind": {"const": definition["names"]["kind"]},
        "metadata": block(name={"type": "string"}),
    }
    return schema


def cron_job(pod):
    """KubeRay's definitions hold the real schema of a pod. The few fields around it are listed here."""
    number, text = {"type": "integer"}, {"type": "string"}
    spec = block(
        schedule=text,
        timeZone=text,
        concurrencyPolicy={"enum": ["Allow", "Forbid", "Replace"]},
        startingDeadlineSeconds=number,
        successfulJobsHistoryLimit=number,
        failedJobsHistoryLimit=number,
        jobTemplate=block(spec=block(backoffLimit=number, activeDeadlineSeconds=number, template=pod)),
    )
    return block(apiVersion={"const": "batch/v1"}, kind={"const": "CronJob"}, metadata=block(name=text), spec=spec)


@pytest.fixture(scope="module")
def kubernetes_schemas(shared):
    cluster, job = (custom_resource(shared / f"data/kuberay/{name}.yaml.gz") for name in ("rayclusters", "rayjobs"))
    pod = job["properties"]["spec"]["properties"]["submitterPodTemplate"]
    return dict(zip(KUBERNETES, map(closed, (cluster, job, cron_job(pod))), strict=True))


@pytest.fixture
def validator(name, request):
    if name in KUBERNETES:
        return Draft7Validator(request.getfixturevalue("kubernetes_schemas")[name])
    schema = json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    schema["properties"]["provider"]["additionalProperties"] = False
    return Draft7Validator(schema)


@pytest.mark.parametrize("name", [*KUBERNETES, "aws.yaml"])
def test_a_manifest_fits_its_schema(name, validator):
    validator.validate(load(name))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("raycluster.yaml", "authOptions"),
        ("raycluster.yaml", "secretName"),
        ("raycluster.yaml", "envFrom"),
        ("rayjob.yaml", "shutdownAfterJobFinishes"),
        ("rayjob.yaml", "runAsNonRoot"),
        ("cronjob.yaml", "concurrencyPolicy"),
        ("cronjob.yaml", "secretKeyRef"),
        ("aws.yaml", "auth_mode"),
        ("aws.yaml", "use_internal_ips"),
        ("aws.yaml", "min_workers"),
    ],
)
def test_a_misspelt_key_fails(name, key, validator):
    document = load(name)
    mapping = next(mapping for mapping in nested(document) if key in mapping)
    mapping[key[:-1]] = mapping.pop(key)
    assert any(f"'{key[:-1]}' was unexpected" in error.message for error in validator.iter_errors(document))


def test_the_machines_fit_the_ec2_api():
    """Ray's schema leaves `node_config` open, and hands it to this call."""
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import ParamValidator

    shape = ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances").input_shape
    for machine in values_of("node_config", load("aws.yaml")):
        call = machine | {"MinCount": 1, "MaxCount": 1}
        assert ParamValidator().validate(call, shape).generate_report() == ""
        assert ParamValidator().validate(call | {"InstanceTyp": "a"}, shape).has_errors()


@pytest.mark.parametrize("name", KUBERNETES)
def test_pods_are_private(name):
    document = load(name)
    assert set(values_of("serviceType", document)) <= {"ClusterIP"}
    for key in ("enableIngress", "headService", "hostPort", "hostNetwork", "value"):
        assert not values_of(key, document)
    for spec in (mapping for mapping in nested(document) if "headGroupSpec" in mapping):
        assert spec["authOptions"]["mode"] == "token"
        assert spec["rayVersion"] == version("ray")
    containers = [container for listed in values_of("containers", document) for container in listed]
    assert containers
    for container in containers:
        assert container["securityContext"]["runAsNonRoot"]
        storage = None if name == "cronjob.yaml" else [{"secretRef": {"name": "rayrec-storage"}}]
        assert container.get("envFrom") == storage  # A submitter never touches the data.
        assert container["image"].endswith(f"/rayrec:{__version__}")


def test_machines_are_private():
    document = load("aws.yaml")
    assert document["auth_mode"] == "token" and document["provider"]["use_internal_ips"]
    for machine in values_of("node_config", document):
        (interface,) = machine["NetworkInterfaces"]
        assert interface["Groups"] and interface["AssociatePublicIpAddress"] is False
    assert "--dashboard-host=127.0.0.1" in document["head_start_ray_commands"][-1]


def test_the_nightly_job_finds_the_cluster_and_its_token():
    cluster, nightly = load("raycluster.yaml"), load("cronjob.yaml")
    assert values_of("command", nightly)[0][-1] == f"http://{cluster['metadata']['name']}-head-svc:8265"
    secret = cluster["spec"]["authOptions"]["secretName"]
    assert values_of("secretKeyRef", nightly) == [{"name": secret, "key": "auth_token"}]
    assert nightly["spec"]["concurrencyPolicy"] == "Forbid"


@pytest.mark.parametrize("name", ["rayjob.yaml", "cronjob.yaml"])
def test_rayrec_accepts_the_command(name):
    from typer.main import get_command

    from rayrec.cli.commands import app

    document = load(name)
    words = values_of("command", document)[0] if name == "cronjob.yaml" else shlex.split(document["spec"]["entrypoint"])
    assert words[0] == "rayrec"
    assert get_command(app).commands[words[1]].make_context(words[1], words[2:]).params["address"] == words[-1]
    assert [str(Path(words[2]).parent)] == values_of("mountPath", document)


def test_the_image_and_the_machines_get_the_same_files_of_the_project():
    dockerfile = (CLUSTER / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.*)", dockerfile, re.MULTILINE) for name in line.split()[:-1]}
    assert copied == set(load("aws.yaml")["file_mounts"].values())
    assert all((ROOT / name).exists() for name in copied)
    assert f"ray=={version('ray')}" in (ROOT / "requirements.txt").read_text()
    assert re.search(r"^USER [1-9]", dockerfile, re.MULTILINE) and "RAY_AUTH_MODE=token" in dockerfile


def test_shell_commands_parse():
    launcher = [command for key, listed in load("aws.yaml").items() if key.endswith("_commands") for command in listed]
    image = re.findall(r"^RUN (.*)", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    for script in [(CLUSTER / "slurm.sh").read_text(), *launcher, *image]:
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
