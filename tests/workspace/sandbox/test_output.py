from hypothesis import given
from hypothesis import strategies as st

from workrail_actors.masking import Masker
from workrail_actors.workspace.sandbox.output import FILES_KEPT, KEPT, SHOWN, CommandOutput, Stream

SECRET = "dummy-sécret-51c9"


def captured(folder, chunks):
    output = CommandOutput(folder)
    stream = Stream(output, Masker([SECRET]))
    for chunk in chunks:
        stream.feed(chunk)
    stream.close()
    return output.close()


@given(
    parts=st.lists(st.sampled_from([SECRET, "\n", "é", "x" * 8185, "y" * 16380]), max_size=12),
    size=st.integers(50, 70_000),
)
def test_however_output_is_split_all_of_it_is_kept_and_masked(tmp_path_factory, parts, size):
    folder, data = tmp_path_factory.mktemp("output"), "".join(parts).encode()
    shown = captured(folder, (data[at : at + size] for at in range(0, len(data), size)))
    expected = "".join(parts).replace(SECRET, "[secret]")
    if len(expected) <= SHOWN:
        assert (shown, list(folder.iterdir())) == (expected, [])
    else:
        assert shown.startswith(expected[: SHOWN // 2])
        assert shown.endswith(expected[-SHOWN // 2 :])
        assert [file.read_text() for file in folder.iterdir()] == [expected]


def test_the_kept_file_has_a_cap_and_the_tail_is_shown_all_the_same(tmp_path):
    shown = captured(tmp_path, [b"x" * (1 << 20)] * 40 + [b"end"])
    assert [file.stat().st_size for file in tmp_path.iterdir()] == [KEPT]
    assert "the start of it is in" in shown
    assert shown.endswith("end")


def test_only_the_newest_files_are_kept(tmp_path):
    for _ in range(FILES_KEPT + 3):
        captured(tmp_path, [b"x" * (SHOWN + 1)])
    assert len(list(tmp_path.iterdir())) == FILES_KEPT


def test_output_is_still_shown_when_no_file_can_be_written(tmp_path):
    shown = captured(tmp_path / "gone", [b"x" * (SHOWN + 5), b"\xff"])
    assert "[... 6 characters left out ...]" in shown
