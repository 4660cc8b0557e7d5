import pytest

from modelyard.offline.inputs import open_inputs


@pytest.fixture
def read(tmp_path):
    """Save the content under the name, and read it back as records."""

    def save_and_read(name, content, required_keys=("inputs",), **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        [file] = open_inputs([str(path)], required_keys=required_keys, **options)
        return list(file.records())

    return save_and_read


@pytest.fixture
def inputs(read):
    """Each record's `inputs`, or its line number if it is a bad one."""

    def inputs_or_lines(*arguments, **options):
        records = read(*arguments, **options)
        return [record.line if record.error else record.fields["inputs"] for record in records]

    return inputs_or_lines
