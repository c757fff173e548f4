"""Fitting a chat's reasoning to a template, so that nothing is dropped and nothing is added."""

from tunedock_serving.predictors.chat import MARK, QUESTION, ChatTemplate
from tunedock_serving.structured.tool_calls import EMPTY_THOUGHT
from tunedock_training.data.conversations import Message


def around_answer(template: ChatTemplate) -> tuple[str, str]:
    """What the template writes between the prompt and a plain answer, and after that answer."""
    chat = [QUESTION, {"role": "assistant", "content": MARK}]
    lead, found, _ = (template.after_prompt(chat) or "").partition(MARK)
    return lead if found else "", (template.render(chat) or "").partition(MARK)[2]


def answer_start(template: ChatTemplate, *, thinks: bool) -> str:
    """A model that does not reason starts after the template's block for reasoning, and one that does before it."""
    lead = around_answer(template)[0]
    if thinks:
        return (
            "" if opens_thought(template.prompt([QUESTION])) else EMPTY_THOUGHT.sub("", lead).removeprefix("</think>")
        )
    return "\n</think>\n\n" if opens_thought(template.prompt([QUESTION]) + lead) else lead


def opens_thought(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def answer_text(message: Message) -> str:
    """With any reasoning before it, between the tags that reasoning models use."""
    reasoning = message.get("reasoning_content")
    return f"<think>\n{reasoning}\n</think>\n\n{message['content']}" if reasoning else str(message["content"])
