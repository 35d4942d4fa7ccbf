from starlette.datastructures import Headers
from starlette.formparsers import MultiPartParser

from omni_ray.api.starlette_compat import field_name, in_text_field
from omni_ray.runtime.streams import stream_of

FORM = (
    b'--x\r\nContent-Disposition: form-data; name="a"\r\n\r\nfirst\r\n'
    b'--x\r\nContent-Disposition: form-data; name="b"; filename="b"\r\n\r\nfile\r\n'
    b'--x\r\nContent-Disposition: form-data; name="c"\r\n\r\nlast\r\n--x--\r\n'
)


async def test_a_part_is_known_by_name_and_kind_while_its_data_arrives():
    parts = []

    class Parser(MultiPartParser):
        def on_part_data(self, data, start, end):
            parts.append((data[start:end], field_name(self), in_text_field(self)))
            super().on_part_data(data, start, end)

    headers = Headers({"content-type": "multipart/form-data; boundary=x"})
    form = await Parser(headers, stream_of([FORM])).parse()
    await form.close()
    assert parts == [(b"first", "a", True), (b"file", "b", False), (b"last", "c", True)]
