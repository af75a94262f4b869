"""`serve`: a real server on this computer, by its API."""

import base64
import http.client
import io
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvicorn
from app_kit import InventedPredictor, serving
from dicom_files import write_dicom
from fastapi.testclient import TestClient
from PIL import Image
from run_kit import save_phantom

from cxr_jax.cli import main
from cxr_jax.inference import app
from cxr_jax.inference.app_access import allowed_name, refusal
from cxr_jax.inference.predictor import Predictor


@pytest.fixture(scope="module")
def predictor(grounded_run):
    return Predictor(grounded_run, {})


@pytest.fixture(scope="module")
def client(predictor):
    with serving(predictor) as client:
        yield client


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    return [save_phantom(5000 + index, folder / f"{index}.png") for index in range(21)]


def post(client, *files, **options):
    parts = [("images", (file.name, file.read_bytes())) for file in files]
    return client.post("/api/reports", files=parts, **options)


def test_twenty_requests_at_once_each_get_their_own_answer(client, predictor, scans):
    studies = [scans[index : index + 1 + index % 2] for index in range(20)]
    with ThreadPoolExecutor(len(studies)) as pool:
        answers = list(pool.map(lambda files: post(client, *files).json(), studies))
    assert len({str(answer["probabilities"]) for answer in answers}) == len(studies)
    for files, answer in zip(studies, answers, strict=True):
        report = predictor.write(predictor.encode(predictor.read(files)))
        assert answer["report"] == report.text and answer["probabilities"] == report.probabilities
        assert answer["findings"] == list(report.findings) and answer["acute"] == report.acute
        assert answer["acute_probability"] == report.acute_probability
        assert "pneumothorax" in answer["not_assessed"] and "phantoms" in answer["notice"]


def test_sensitivity_lowers_the_thresholds(client, scans):
    low, high = (post(client, scans[0], data={"sensitivity": s}).json() for s in (0.1, 0.9))
    assert low["thresholds"]["nodule"] > high["thresholds"]["nodule"]
    for bad in "1", "nan", "high":
        assert "above 0" in post(client, scans[0], data={"sensitivity": bad}).json()["detail"]


def test_dicom_is_read_and_its_warnings_name_files_but_no_patient(client, scans, tmp_path):
    values = np.asarray(Image.open(scans[0]), np.uint16) * 16
    chest = write_dicom(tmp_path / "chest.dcm", values)
    hip = write_dicom(tmp_path / "hip.dcm", values, BodyPartExamined="HIP", PatientID="SECRET8")
    assert post(client, chest).json()["warnings"] == []
    response = post(client, chest, hip)
    header, patients = response.json()["warnings"]
    assert header.startswith("hip.dcm: ") and "different patients" in patients
    assert "SECRET" not in response.text


def test_a_bad_request_gets_its_cause_and_the_app_goes_on(client, scans, tmp_path):
    (cut := tmp_path / "cut.png").write_bytes(scans[0].read_bytes()[:200])
    (empty := tmp_path / "empty.dcm").touch()
    damaged = {"content": b"--", "headers": {"content-type": "multipart/form-data"}}
    for response, cause in [
        (post(client, scans[0], cut), "cut.png: "),
        (post(client, empty), "empty.dcm: the file is empty"),
        (post(client, *scans[:3]), "3 files came"),
        (post(client, scans[0], data={"style": "careful"}), "'style' was not expected"),
        (post(client, scans[0], data={"no_guards": "yes"}), "true or false"),
        (client.post("/api/reports", files={"image": b"x"}), "the field `images`"),
        (client.post("/api/reports", json={}), "multipart/form-data"),
        (client.post("/api/reports", **damaged), "damaged"),
    ]:
        assert response.is_client_error and cause in response.json()["detail"]
    assert client.get("/api/health").status_code == post(client, scans[0]).status_code == 200


def test_a_large_upload_never_reaches_the_disk(client, monkeypatch):
    picture = io.BytesIO()
    Image.new("L", (1500, 1500)).save(picture, "BMP")  # above the size that Starlette spools
    monkeypatch.delattr(tempfile, "TemporaryFile")
    response = client.post("/api/reports", files={"images": ("a.bmp", picture.getvalue())})
    assert response.json()["status"] == "withheld" and "blank" in response.json()["report"]
    assert response.headers["cache-control"] == "no-store"


def test_an_upload_over_the_limit_is_refused_whether_or_not_it_states_its_size(
    client, scans, monkeypatch
):
    monkeypatch.setattr(app, "MAX_UPLOAD", 1000)
    assert post(client, scans[0]).status_code == 413
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert client.post("/api/reports", content=[b"x" * 2000], headers=headers).status_code == 413


def test_a_full_queue_refuses_at_once_and_recovers(scans, monkeypatch):
    monkeypatch.setattr(app, "MAX_QUEUE", 1)
    model = InventedPredictor()
    with serving(model) as client, ThreadPoolExecutor(1) as pool:
        model.free.clear()
        first = pool.submit(post, client, scans[0])
        assert model.held.wait(300)
        statuses = post(client, scans[1]).status_code, client.get("/api/health").status_code
        model.free.set()
        assert statuses == (503, 200)
        assert first.result().status_code == post(client, scans[1]).status_code == 200


def test_another_sites_host_or_origin_is_refused(client, scans):
    assert client.get("/", headers={"host": "site.example"}).status_code == 403
    for origin in "http://site.example", "null", "http://127.0.0.1:1":
        assert post(client, scans[0], headers={"origin": origin}).status_code == 403
    for host, bound_to, answered in [
        ("localhost:8000", "127.0.0.1", True),
        ("[::1]:8000", "::1", True),
        ("localhost.site.example", "127.0.0.1", False),
        ("[", "127.0.0.1", False),
        ("192.0.2.7:8000", "127.0.0.1", False),
        ("192.0.2.7:8000", "0.0.0.0", True),
        ("site.example:8000", "0.0.0.0", False),
    ]:
        assert (refusal({"host": host}, bound_to) is None) == answered


def test_the_command_binds_this_computer_names_a_taken_port_and_warns_of_others(
    grounded_run, predictor, client, monkeypatch, capsys
):
    flags, bound = ["serve", f"--workdir={grounded_run}"], []
    with pytest.raises(SystemExit, match=r"in use. Choose another --port"):
        main([*flags, f"--port={client.base_url.port}"])
    monkeypatch.setattr("cxr_jax.commands.serve.Predictor", lambda *_: predictor)
    monkeypatch.setattr(uvicorn.Server, "run", lambda _, on: bound.append(on[0].getsockname()))
    main([*flags, "--port=0"])
    said = capsys.readouterr().err
    assert bound[0][0] == "127.0.0.1" and f":{bound[0][1]}/" in said and "login" not in said
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, _: bound.append(self.config.app))
    main([*flags, "--port=0", "--allow_host=xray.example"])
    assert "Whoever the proxy lets" in capsys.readouterr().err
    for host, status in ("xray.example", 200), ("site.example", 403):
        assert TestClient(bound[-1]).get("/", headers={"host": host}).status_code == status
    monkeypatch.setattr("cxr_jax.commands.serve._listen", lambda *_: socket.socket())
    main([*flags, "--host=0.0.0.0"])
    assert "no login" in capsys.readouterr().err


def test_a_proxys_name_is_answered_only_once_it_is_allowed():
    allowed = [allowed_name("Xray.example:443"), allowed_name("lab.example:8443")]
    for host, origin, answered in [
        ("xray.example", "https://xray.example", True),
        ("127.0.0.1:8000", "https://xray.example", True),  # the proxy put our own Host
        ("lab.example", "https://lab.example:8443", True),  # it dropped the port
        ("xray.example", "https://xray.example:9", False),
        ("xray.example", "https://site.example", False),
        ("xray.example.site.example", "https://xray.example", False),
    ]:
        headers = {"host": host, "origin": origin}
        assert (refusal(headers, "127.0.0.1", allowed) is None) == answered
        assert "--allow_host" in refusal(headers, "127.0.0.1")
    for bad in "*", "https://xray.example", "xray.example/app", "":
        with pytest.raises(SystemExit, match="with no scheme or path"):
            main(["serve", "--workdir=none", f"--allow_host={bad}"])


def test_work_for_a_client_that_has_left_is_dropped(scans):
    model, connections = InventedPredictor(), []
    with serving(model) as client:
        model.free.clear()
        for name in "in hand", "waiting", "waiting too":
            request = client.build_request("POST", "/api/reports", files={"images": (name, b"x")})
            connections.append(http.client.HTTPConnection("127.0.0.1", client.base_url.port))
            connections[-1].request("POST", "/api/reports", request.read(), request.headers)
            assert model.held.wait(60)
        client.get("/api/health")  # by its answer, the server has queued the others
        for connection in reversed(connections):
            connection.close()
        client.get("/api/health")
        model.free.set()
        assert post(client, scans[3]).status_code == 200
    assert [upload.files[0].name for upload in model.uploads[1:]] == ["in hand", "3.png"]


def test_the_film_keeps_its_proportions_at_up_to_1024_pixels(client, scans, tmp_path):
    Image.open(scans[0]).resize((1600, 2000)).save(tmp_path / "tall.png")
    [view] = post(client, tmp_path / "tall.png").json()["study"]["pictures"]["views"]
    assert Image.open(io.BytesIO(base64.b64decode(view.split(",")[1]))).size == (819, 1024)
