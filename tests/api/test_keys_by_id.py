"""Where a route takes a key's name, it takes the id that listings and runs show."""

import pytest

ADMIN = {"AP_API_KEY": "made-up-admin-key", "AP_RUNNER": "mock"}
CHANGES = [("PATCH", ""), ("POST", "/rotate"), ("DELETE", "")]


@pytest.fixture
async def gateway(start):
    """Its first `ann` was revoked, and the name was used again."""
    gateway = await start(env=ADMIN)
    await gateway.http.post("/keys", json={"name": "ann"})
    await gateway.http.delete("/keys/ann")
    assert (await gateway.http.post("/keys", json={"name": "ann"})).json()["id"] == "ann~2"
    return gateway


async def test_an_id_reaches_its_key(gateway):
    for method, ending in [("GET", ""), *CHANGES]:
        answer = await gateway.http.request(method, f"/keys/ann~2{ending}", json={})
        assert answer.status_code == 200, method
        assert (answer.json()["name"], answer.json()["id"]) == ("ann", "ann~2")


@pytest.mark.parametrize("id", ["ann~1", "ann~3", "ann~config"])
async def test_an_id_reaches_no_other_key_of_the_name(gateway, id):
    for method, ending in [("GET", ""), *CHANGES]:
        answer = await gateway.http.request(method, f"/keys/{id}{ending}", json={})
        assert answer.status_code == 404, method


async def test_ids_tell_a_displaced_key_from_the_configs(gateway):
    gateway.write_config({"keys": {"ann": {"key": "made-up-ann-key"}}})
    await gateway.http.post("/runtime/rebuild")
    listed = (await gateway.http.get("/keys")).json()["data"]
    assert [key["id"] for key in listed] == ["ann~config", "ann~2"]
    for key in listed:
        assert (await gateway.http.get(f"/keys/{key['id']}")).json().items() >= key.items()
    assert (await gateway.http.delete("/keys/ann~config")).status_code == 409
    assert (await gateway.http.delete("/keys/ann~2")).status_code == 200


@pytest.mark.parametrize(("name", "count"), [("ann", 3), ("ann~1", 2), ("ann~2", 1)])
async def test_the_record_of_changes_takes_an_id(gateway, name, count):
    found = await gateway.http.get("/key-changes", params={"name": name})
    assert len(found.json()["data"]) == count
