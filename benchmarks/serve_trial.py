"""Uses `troupe serve` through the real `openai` client, and then under load while its replicas are killed.

    serve_trial.py TROUPE MODEL [--seconds N] [--kill-every N]

MODEL is a folder with a chat model. Run it with a Python that has openai and psutil. A request's right answer
is the one that it gets alone from an undisturbed server. Exits 1 if any answer is wrong.
"""

import argparse
import contextlib
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil
from openai.types.chat import ChatCompletionMessageParam
from servers import Server, serving

TOPICS = ["the sea", "bread", "Saturn", "chess", "foxes", "rain", "bridges", "violins"]
CLIENTS = 12


def messages_for(number: int) -> list[ChatCompletionMessageParam]:
    return [{"role": "user", "content": f"Tell me about {TOPICS[number % len(TOPICS)]}."}]


def ask(client: openai.OpenAI, model: str, number: int, *, stream: bool) -> str:
    """Sampled, so that a wrong draw would show."""
    messages, tokens = messages_for(number), 20 + 2 * number
    create = client.chat.completions.create
    if stream:
        chunks = create(model=model, messages=messages, seed=number, max_tokens=tokens, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    answer = create(model=model, messages=messages, seed=number, max_tokens=tokens)
    return answer.choices[0].message.content or ""


def check_client(client: openai.OpenAI, model: str) -> None:
    assert [each.id for each in client.models.list()] == [client.models.retrieve(model).id] == [model]
    chat = client.chat.completions.create(
        model=model, messages=messages_for(0), n=2, max_completion_tokens=5, logprobs=True, top_logprobs=3
    )
    assert chat.usage and chat.usage.completion_tokens == 10
    for choice in chat.choices:
        assert choice.finish_reason == "length" and choice.logprobs and choice.logprobs.content
        assert all(len(token.top_logprobs) == 3 for token in choice.logprobs.content)
    texts = client.completions.create(model=model, prompt=["1, 2, 3,", "a, b, c,"], temperature=0, stop=",")
    assert [(choice.text, choice.finish_reason) for choice in texts.choices] == [
        (" 4", "stop"),
        (" d", "stop"),
    ]
    try:
        client.chat.completions.create(model=model, messages=messages_for(0), presence_penalty=1)
    except openai.BadRequestError as refusal:
        assert refusal.param == "presence_penalty"
    else:
        sys.exit("a parameter that Troupe lacks was accepted")


def kill_a_replica(server: Server, draw: random.Random) -> bool:
    """Only a replica holds the weights, so the others of the server's processes are far smaller."""
    with contextlib.suppress(psutil.Error, IndexError):
        family = psutil.Process(server.pid).children(recursive=True)
        draw.choice([process for process in family if process.memory_info().rss > 300 << 20]).kill()
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("troupe", help="the troupe command")
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--kill-every", type=float, default=3)
    args = parser.parse_args()
    model = args.model.name

    with serving([args.troupe, "serve", str(args.model), "--replicas", "2", "--api-key", "trial"]) as server:
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="trial", max_retries=0)
        check_client(client, model)
        expected = [ask(client, model, number, stream=False) for number in range(16)]
        end = time.monotonic() + args.seconds

        def keep_asking(seed: int) -> list[bool]:
            draw, right = random.Random(seed), []
            while time.monotonic() < end:
                number = draw.randrange(len(expected))
                right.append(ask(client, model, number, stream=draw.random() < 0.5) == expected[number])
            return right

        kills, draw = 0, random.Random(0)
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(keep_asking, seed) for seed in range(CLIENTS)]
            while not all(each.done() for each in clients):
                time.sleep(args.kill_every)
                kills += kill_a_replica(server, draw)
        answers = [right for each in clients for right in each.result()]
    print(json.dumps({"requests": len(answers), "right": sum(answers), "replicas_killed": kills}))
    sys.exit(0 if all(answers) and kills > 0 else 1)


if __name__ == "__main__":
    main()
