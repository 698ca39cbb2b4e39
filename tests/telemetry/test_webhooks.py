import asyncio
import logging
import time

import pytest
from standardwebhooks import WebhookVerificationError

from agentpier.config.schema import Webhook
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.telemetry import outbox, webhooks
from agentpier.telemetry.notices import BudgetReached, RunEnded
from tests.support.gateway import eventually
from tests.support.receiver import SECRET, Receiver
from tests.support.state import deployment, finished_run

__all__ = ["deployment"]

local = pytest.mark.parametrize("deployment", ["local"], indirect=True)
both = pytest.mark.parametrize("deployment", ["local", "valkey"], indirect=True)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_WAIT", 0.01)


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


def ended(key="team"):
    return RunEnded(key, finished_run(key=key).summary())


async def service(deployment, **configs):
    sender = webhooks.Webhooks(await deployment.open())
    deployment.closing.push_async_callback(sender.aclose)
    named = {name: Webhook(**config) for name, config in configs.items()}
    sender.configure(named, "https://pier.example")
    return sender


async def until_idle(*senders):
    async def is_idle():
        described = [await sender.describe() for sender in senders]
        return not any(hook["pending"] for hooks in described for hook in hooks)

    await eventually(is_idle)


@local
async def test_a_notice_is_signed_with_each_secret_and_links_to_its_page(deployment, receiver):
    next_secret = "whsec_" + "bmV4dG9u" * 4
    config = receiver.config(secret=[SECRET, next_secret], headers={"X-Token": "t"})
    (await service(deployment, ops=config)).send(notice := ended())
    (post,) = await receiver.got()
    body = post.verified()
    assert post.verified(next_secret) == body and post.headers["x-token"] == "t"
    assert (body["type"], body["run"]["cost_usd"]) == ("agent.run.ended", 0.25)
    assert body["url"] == f"https://pier.example/#/runs/{notice.run.id}"
    with pytest.raises(WebhookVerificationError):
        post.verified("whsec_" + "b3RoZXIh" * 4)


@local
async def test_retries_keep_their_id_and_no_log_has_the_address(deployment, receiver, caplog):
    caplog.set_level(logging.INFO, "httpx2")
    receiver.statuses = [500, 302, 404]
    sender = await service(deployment, ops=receiver.config())
    await sender.send_durably(ended())
    posts = await receiver.got(4)
    await until_idle(sender)
    assert len(posts) == 4 and len({(post.id, post.body) for post in posts}) == 1
    assert all(post.verified() for post in posts)
    assert "`ops`" in caplog.text and "HTTP 500" in caplog.text and "hush" not in caplog.text


@local
async def test_a_receiver_can_end_or_put_off_the_retries(deployment, receiver):
    receiver.statuses, receiver.headers = [410, 429], {"retry-after": "120"}
    sender = await service(deployment, ops=receiver.config())
    await sender.send_durably(ended())
    await until_idle(sender)
    await sender.send_durably(ended())
    records = (await deployment.open()).records

    async def is_put_off():
        (record,) = await records.all(outbox.COLLECTION)
        return outbox.json.decode(record.value)["due"] > time.time() + 100

    await eventually(is_put_off)
    assert len(receiver.posts) == 2


@local
async def test_each_webhook_gets_only_its_events(deployment, receiver):
    async with Receiver() as finance:
        budgets = finance.config(events="key.budget.reached")
        sender = await service(deployment, ops=receiver.config(), finance=budgets)
        sender.send(ended())
        sender.send(BudgetReached("team", 80, 8.1, 10, "month", "2027-01"))
        await until_idle(sender)
    assert len(receiver.posts) == 2 and [p.verified()["percent"] for p in finance.posts] == [80]


@both
async def test_a_stored_notice_survives_a_restart_and_a_new_address(deployment, receiver):
    async with Receiver(status=503) as broken:
        first = await service(deployment, ops=broken.config())
        await first.send_durably(ended())
        (refused, *_) = await broken.got()
        await first.aclose()
    second = await service(deployment, ops=receiver.config())
    (post,) = await receiver.got()
    await until_idle(second)
    assert (post.id, post.body) == (refused.id, refused.body)


@pytest.mark.parametrize("deployment", ["valkey"], indirect=True)
async def test_replicas_deliver_each_notice_once_under_one_generated_secret(deployment, receiver):
    replicas = [await service(deployment, ops=receiver.config(secret=None)) for _ in range(2)]
    await asyncio.gather(*(replicas[n % 2].send_durably(ended()) for n in range(30)))
    await receiver.got(30)
    await until_idle(*replicas)
    (secret,) = {(await replica.describe())[0]["generated_secret"] for replica in replicas}
    assert len({post.verified(secret)["run"]["id"] for post in receiver.posts}) == 30
    assert len(receiver.posts) == 30


@local
async def test_one_keys_backlog_is_bounded_and_holds_up_no_other(deployment, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_DELIVERIES", 40)
    monkeypatch.setattr(webhooks, "_CLOSING_SECONDS", 0)
    connections = []
    async with await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1") as mute:
        url = f"http://127.0.0.1:{mute.sockets[0].getsockname()[1]}"
        sender = await service(deployment, ops={"url": url, "secret": SECRET})
        for _ in range(100):
            sender.send(ended())
        sender.send(ended("other"))
        await eventually(lambda: len(connections) > webhooks.AT_ONCE_FOR_KEY)
        (described,) = await sender.describe()
        assert described["pending"] == 31 and "dropped" in described["problem"]
        assert len(connections) == webhooks.AT_ONCE_FOR_KEY + 1
        await sender.aclose()
        for connection in connections:
            connection.close()


def test_a_secret_that_no_receiver_could_use_is_refused_and_not_repeated(tmp_path):
    (tmp_path / "agentpier.yaml").write_text("webhooks: {ops: {url: 'http://a', secret: hunter2}}")
    with pytest.raises(ConfigError, match=r"webhooks\.ops\.secret.*openssl") as caught:
        Sources(tmp_path, {}).read()
    assert "hunter2" not in str(caught.value)
