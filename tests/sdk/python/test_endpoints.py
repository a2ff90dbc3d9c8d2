"""The endpoints that do not write text."""

import pytest
from surfaces import PNG, PNG_BASE64, QUESTION, Azure, Chat, GeminiAsOpenAI, GenerateContent, Messages

VECTOR = [0.5, -0.5, 0.5, -0.5]


@pytest.mark.parametrize("surface", [Chat, Azure, GeminiAsOpenAI])
def test_openai_embeddings(url, model, surface):
    reply = surface(url, model).client.embeddings.create(model=model, input=["one", "two"])
    assert [item.embedding for item in reply.data] == [VECTOR, VECTOR]


def test_gemini_embeddings(url, model):
    sdk = GenerateContent(url, model)
    reply = sdk.client.models.embed_content(model=model, contents=["one", "two"])
    assert [item.values for item in reply.embeddings] == [VECTOR, VECTOR]


def test_images_are_made_and_edited(url, model, sim):
    images = Chat(url, model).client.images
    made = images.generate(model=model, prompt="A dot", n=2)
    edited = images.edit(model=model, prompt="A dot", image=("dot.png", PNG))
    assert [image.b64_json for image in made.data + edited.data] == [PNG_BASE64] * 3
    assert sim.endings(model) == ["answered", "answered"]


def test_speech_is_made_and_transcribed_past_a_rate_limit(url, model, sim):
    audio = Chat(url, model).client.with_options(max_retries=0).audio
    sound = audio.speech.create(model=model, voice="alloy", input="Hello").read()
    assert sound.startswith(b"RIFF")
    sim.order(model, error="rate_limit", wait_s=0.1)
    assert "transcript" in audio.transcriptions.create(model=model, file=("hello.wav", sound)).text
    assert sim.endings(model) == ["answered", "refused", "answered"]


def test_tokens_are_counted(url, model):
    messages, gemini = [{"role": "user", "content": QUESTION}], GenerateContent(url, model)
    assert Messages(url, model).client.messages.count_tokens(model=model, messages=messages).input_tokens == 8
    assert Chat(url, model).client.responses.input_tokens.count(model=model, input=QUESTION).input_tokens == 8
    assert gemini.client.models.count_tokens(model=model, contents=QUESTION).total_tokens == 8


def test_other_endpoints_and_uploads_pass_through(url, model):
    openai, gemini = Chat(url, model).client, GenerateContent(url, model).client
    assert openai.files.create(file=("rows.jsonl", b"{}\n" * 1_000_000), purpose="batch").bytes == 3_000_000
    assert [listed.id for listed in openai.models.list()] == ["gpt-4o-mini"]
    assert [listed.id for listed in Messages(url, model).client.models.list()] == ["claude-haiku-4-5"]
    assert [listed.name for listed in gemini.models.list()] == ["models/gemini-2.5-flash"]
