"""A scripted model that clones, and the calls of a client that stores voices."""

from dataclasses import replace

from omni_ray.stages import Cloning, Sample
from tests import scripted
from tests.support import sound_file, tone

VOICES = "/v1/audio/voices"
CLIP = sound_file(tone(1.5), 16_000)


def cloner(*own_voices):
    """Stages whose talker records each call. A stored voice is known by its `ref_text`."""

    async def encoder(call):
        async for _ in call.inputs:
            yield {"offset": 0, "to": "talker"}

    def conditioned(stage):
        async def run(call):
            await call.conditioning()
            async for chunk in stage(call):
                yield chunk

        return run

    spec = replace(
        scripted.SPEC,
        routes={**scripted.SPEC.routes, "speak": ("encoder", "talker", "vocoder")},
        voices=own_voices,
        cloning=Cloning({name: Sample(CLIP, name) for name in own_voices}, reads_text=True),
    )
    talker, vocoder = conditioned(scripted.talker), conditioned(scripted.vocoder)
    return scripted.Stages(spec=spec, encoder=encoder, talker=talker, vocoder=vocoder)


class Client:
    """One API key's view of a server."""

    def __init__(self, server, key="unused"):
        self._http, self._headers = server.http, {"authorization": f"Bearer {key}"}

    def request(self, method, path, **options):
        return self._http.request(method, path, headers=self._headers, **options)

    def upload(self, name, path=VOICES, **fields):
        fields = {"name": name, "consent": "yes", "ref_text": "Hi.", **fields}
        return self.request("POST", path, data=fields, files={"audio_sample": CLIP})

    def speak(self, voice, **fields):
        return self.request("POST", "/v1/audio/speech", json=dict(fields, input="1", voice=voice))

    def listing(self):
        return self.request("GET", VOICES)

    def delete(self, name, **query):
        return self.request("DELETE", f"{VOICES}/{name}", params=query)
