"""Files and progress in a conversation."""

import pytest

from agent.mock_model import calling, reply


@pytest.mark.slow
def test_the_model_reads_text_files_and_is_told_of_others(project, model, ask):
    body = """
        progress("Export\\x1b[2J", 1, 2)
        broken = {"type": "file", "file": {"file_data": "data:text/plain;base64,QUJD*"}}
        return {"_multimodal": True, "content": [File(b"1,2", "a.csv"), File(b"ABC" * 1000, "a.pdf"), broken]}
    """
    project.tool("export", body, top="from hermes_runner import File, progress")
    model.will(reply(None, calling("export")), reply("Done."))
    done = ask()
    *lines, broken = model.sent("tool")[0]["content"].splitlines()
    assert lines == [
        "[a file, a.csv (text/csv, 3 bytes):]",
        "1,2",
        "[a file, a.pdf (application/pdf, 3,000 bytes), which can't be shown here]",
    ]
    assert "left out" in broken and "QUJD" not in broken + done.stderr
    assert done.stdout == "Done.\n" and "… export: 1/2 Export\\x1b[2J\n" in done.stderr
