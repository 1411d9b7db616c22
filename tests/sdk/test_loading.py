"""What a plugin exports, and what is said about one that cannot be used."""

import pytest
from plugin_helpers import check_plugin, exported_symbols, succeeded
from programs import BUILD, SPILLWAY, TEST_PLUGINS, command, run, story_model

UNUSABLE = {
    "no-plugin": "does not export spw_plugin_entry",
    "newer": "built for plugin revision 2, and this spillway has revision 1",
    "dependent": "libout-of-reach.so: cannot open shared object file",
}


def refusal(folder, text):
    config = folder / "mine.yaml"
    config.write_text(f"plugin_paths: ['{TEST_PLUGINS}']\npolicies:\n  {text}\n")
    done = run(command("run", story_model(), "-p", "Once", "-n", "1", "--config", config))
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def test_every_plugin_exports_exactly_one_symbol():
    exports = {path.stem: exported_symbols(path) for path in (BUILD / "lib/spillway").glob("*.so")}
    assert {"kernels-cpu", "storage-mmap", "skip-policy"} <= exports.keys()
    assert exports == {name: ["spw_plugin_entry"] for name in exports}


@pytest.mark.parametrize(("name", "cause"), UNUSABLE.items())
def test_an_unusable_library_is_named_with_the_cause(tmp_path, name, cause):
    library = TEST_PLUGINS / f"{name}.so"
    checked = check_plugin(library)
    assert checked.returncode == 2
    listed = succeeded(run([SPILLWAY, "plugins", "list", "--set", f"plugin_paths={TEST_PLUGINS}"]))
    (line,) = (line for line in listed.stdout.splitlines() if line.startswith(f"{name}:"))
    for message in (refusal(tmp_path, f"prefetch: {{plugin: {name}}}"), checked.stderr, line):
        assert str(library) in message
        assert cause in message


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("text\n" * 99, "ELF")])
def test_a_file_that_is_no_library_is_named(tmp_path, content, cause):
    library = tmp_path / "notes.so"
    if content:
        library.write_text(content)
    done = check_plugin(library)
    assert done.returncode == 2
    assert str(library) in done.stderr
    assert cause in done.stderr


def test_a_plugin_in_the_wrong_slot_is_named(tmp_path):
    message = refusal(tmp_path, "skip: {plugin: draft-lookup}")
    assert "draft-lookup.so cannot fill this role: it does not offer spw.skip/1" in message


def test_a_table_with_a_gap_is_refused_before_a_run():
    slot = f"tiers.host.plugin={TEST_PLUGINS}/hollow.so"
    done = run(command("run", story_model(), "-p", "Once", "--set", slot))
    assert done.returncode == 2
    assert "hollow.so: function 3 of the table of spw.memory/1 is NULL" in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("treshold: 0.9", "The nearest is threshold"),
        ("threshold: high", 'must be a number such as 0.5, not "high"'),
        ("layers: -1", "whole number"),
        ("threshold: 98", "from 0 to 1"),
    ],
)
def test_a_bad_option_is_named_with_its_line(tmp_path, options, cause):
    message = refusal(tmp_path, f"skip: {{plugin: skip-policy, options: {{{options}}}}}")
    assert "mine.yaml:3" in message
    assert cause in message
