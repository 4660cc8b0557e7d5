"""Complete and Chat."""

import json

from playwright.sync_api import expect

from tests.fixtures.browser import HOSTILE, NARROW, overflow, playground, run


def test_t5_gets_a_prompt_and_a_temperature_of_its_own_and_its_answer_stands_apart(page, http):
    page.goto("./")
    panel = playground(page, "Complete", "story")
    prompt, temperature = panel.get_by_label("Prompt"), panel.get_by_label("Temperature")
    expect(temperature).to_have_value("0.7")
    expect(run(panel).locator(".completion")).to_contain_text(["Once upon a time"])
    expect(panel.locator(".completion")).to_have_count(1)

    panel.get_by_label("Model").select_option("t5")
    expect(prompt).to_have_value("translate English to German: Hello")
    expect(temperature).to_have_value("0")
    request = {"model": "t5", "prompt": prompt.input_value(), "temperature": 0, "max_tokens": 12}
    answer = http.post("v1/completions", json=request).json()["choices"][0]["text"]
    assert answer
    assert run(panel).locator(".completion").all_text_contents() == [request["prompt"], answer]

    prompt.fill("mine")
    panel.get_by_label("Model").select_option("story")
    expect(prompt).to_have_value("mine")
    expect(temperature).to_have_value("0.7")


def test_a_chat_sends_every_earlier_turn_until_it_starts_again(page, http):
    page.set_viewport_size(NARROW)
    page.goto("./#chat")
    panel, settings = page.get_by_role("tabpanel"), {"max_tokens": 6, "temperature": 0}
    panel.get_by_label("System prompt").fill("Be brief.")
    panel.get_by_label("Max tokens").fill("6")
    panel.get_by_label("Temperature").fill("0")
    messages = [{"role": "system", "content": "Be brief."}]
    for text in (HOSTILE, "And then?"):
        messages.append({"role": "user", "content": text})
        request = {"model": "assistant", "messages": messages, **settings}
        answer = http.post("v1/chat/completions", json=request).json()["choices"][0]["message"]
        panel.get_by_label("Message").fill(text)
        with page.expect_request("**/chat/completions") as sent:
            output = run(panel)
        assert json.loads(sent.value.post_data)["messages"] == messages
        messages.append({"role": "assistant", "content": answer["content"]})
        assert output.locator("p").all_text_contents() == [one["content"] for one in messages]
        expect(panel.get_by_label("Message")).to_be_empty()
    expect(panel.get_by_role("status")).to_contain_text("6 tokens, reached the limit")
    assert overflow(page) == 0

    panel.get_by_role("button", name="New chat").click()
    expect(output).to_have_text("The conversation appears here.")
    expect(run(panel).locator(".turn small")).to_have_text(["System", "You", "Model"])
