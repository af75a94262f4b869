import http.server
import io
import random
import shutil
import tarfile
import threading
import zipfile

import pytest
from data_kit import read_source

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets import archives
from cxr_jax.data.datasets.archives import unpack

NOISE = random.Random(0).randbytes(4096)
XML = b"""<r><uId id="CXR1"/><AbstractText Label="FINDINGS">An invented chest.</AbstractText>
<parentImage id="CXR1_IM-1"/></r>"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CXR_JAX_CACHE", str(tmp_path / "cache"))


def tar(files, mode="w:gz", kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.type, member.linkname = len(content), kind, ".."
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{path.name}: .*{message}"):
        unpack(path)
    assert {file.name for file in path.parent.rglob("*") if file.is_file()} <= {path.name, "lock"}


@pytest.mark.parametrize("suffix, pack", [("tgz", tar), ("zip", zipped)])
@pytest.mark.parametrize("name", ["../out", "a/../../../../out", "..\\out", "{folder}/out"])
def test_archives_cannot_write_outside(tmp_path, suffix, pack, name):
    content = pack({"fine": b"1", name.format(folder=tmp_path): b"2"})
    assert_refused(tmp_path / f"a.{suffix}", content, "outside")


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_are_refused(tmp_path, kind):
    assert_refused(tmp_path / "a.tgz", tar({"link": b""}, kind=kind), "a link")


FILES = {"a": NOISE, "b/c": NOISE[::-1]}


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.tgz", tar(FILES)[:6000]),
        ("a.tgz", tar(FILES)[:-4]),
        ("a.tgz", b""),
        ("a.tar", tar(FILES, "w")[:4608]),
        ("a.tar", tar(FILES, "w")[:4700]),
        ("a.zip", zipped(FILES)[:6000]),
    ],
    ids=["in a file", "in the checksum", "empty", "between files", "in a header", "zip"],
)
def test_cut_archives_leave_nothing(tmp_path, name, content):
    assert_refused(tmp_path / name, content, "cut short or damaged")


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 1)
    assert_refused(tmp_path / "a.zip", zipped(FILES), "unpack it yourself")


def test_killed_and_outdated_unpackings_are_not_reused(tmp_path):
    (path := tmp_path / "a.tgz").write_bytes(tar(FILES))
    folder = unpack(path)
    shutil.rmtree(folder / "b")
    abandoned = folder.rename(folder.with_name(".partial-0-files"))
    assert (unpack(path) / "b/c").read_bytes() == FILES["b/c"] and not abandoned.exists()
    path.write_bytes(tar({"a": b"new"}))
    assert (unpack(path) / "a").read_bytes() == b"new"


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        if server.errors:
            return self.send_error(server.errors.pop())
        body = server.files[self.path][start:]
        self.send_response(206 if start else 200)
        if server.lengths:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: next(server.cuts, None) if "png" in self.path else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files = {
            "/NLMCXR_reports.tgz": tar({"ecgen-radiology/1.xml": XML}),
            "/NLMCXR_png.tgz": tar({"./CXR1_IM-1.png": NOISE}),
        }
        server.starts, server.errors, server.cuts = [], [], iter(())
        server.ranges = server.lengths = True
        monkeypatch.setattr(archives, "WAITS", (0, 0))
        monkeypatch.setenv("CXR_JAX_OPENI_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_downloads_once(mirror):
    for _ in range(2):
        (study,) = read_source("iu_xray", None).studies
        assert (study.report, study.images[0].read_bytes()) == ("An invented chest.", NOISE)
    assert mirror.starts == [0, 0]


@pytest.mark.parametrize(
    "ranges, lengths, resumed_at", [(True, True, 2000), (False, True, 0), (True, False, 0)]
)
def test_a_dropped_download_is_tried_again(mirror, ranges, lengths, resumed_at):
    mirror.cuts, mirror.ranges, mirror.lengths = iter([2000]), ranges, lengths
    assert read_source("iu_xray", None).studies[0].images[0].read_bytes() == NOISE
    assert mirror.starts == [0, 0, resumed_at]


def test_it_carries_on_for_as_long_as_it_gets_further(mirror):
    mirror.cuts, mirror.errors = iter([500] * 6), [503, 429]
    assert read_source("iu_xray", None).studies[0].images[0].read_bytes() == NOISE
    assert mirror.starts == [0, 0, 0, *range(0, 3001, 500)]


def test_a_download_that_was_given_up_is_finished_next_time(mirror):
    mirror.cuts = iter([2000, 0, 0])
    with pytest.raises(InputError, match=r"NLMCXR_png\.tgz: .*Run again.*data\.source"):
        read_source("iu_xray", None)
    assert read_source("iu_xray", None).studies[0].images[0].read_bytes() == NOISE
    assert mirror.starts == [0, 0, 2000, 2000, 2000]


def test_a_wrong_address_is_not_tried_again(mirror):
    mirror.errors = [404]
    with pytest.raises(InputError, match="404"):
        read_source("iu_xray", None)
    assert mirror.starts == [0]
