-- A dump of made-up data, as version 0.1.0 stored it.
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (
            key TEXT NOT NULL UNIQUE, expires REAL NOT NULL, claimed INTEGER NOT NULL,
            value BLOB NOT NULL);
INSERT INTO "entries" VALUES('response:3:b:o:resp_1',1.07988754095379524227e+10,0,X'8200FF');
INSERT INTO "entries" VALUES('continuation:abc:ann',1.07988754095379600522e+10,1,X'7B227475726E73223A5B5D7D');
INSERT INTO "entries" VALUES('started:0f',1.07988754095384464264e+10,1,X'72756E5F31');
CREATE TABLE entries_size (bytes INTEGER NOT NULL);
INSERT INTO "entries_size" VALUES(20);
CREATE TABLE facets (
            id INTEGER PRIMARY KEY, key TEXT, source TEXT, outcome TEXT, model TEXT,
            UNIQUE (key, source, outcome, model));
INSERT INTO "facets" VALUES(1,'ann','env-openai','error','gpt-4o');
INSERT INTO "facets" VALUES(2,'ann','env-openai','success','gpt-4o');
INSERT INTO "facets" VALUES(3,'b:o','env-openai','success','mine');
CREATE TABLE runs (
            id TEXT NOT NULL, position TEXT NOT NULL, facet INTEGER NOT NULL, model TEXT NOT NULL,
            head TEXT NOT NULL, detail TEXT NOT NULL);
INSERT INTO "runs" VALUES('run_1a2ce8bd400f5b165224a58b','1798761600123456run_1a2ce8bd400f5b165224a58b',2,'gpt-4o','{"id":"run_1a2ce8bd400f5b165224a58b","trace_id":"91df6af1d8303e61cdc4bb86c3d1c427","started":1798761600.123456,"outcome":"success","key":"ann","model":"gpt-4o","route":"family","runner_source":"env-openai","provider":"openai","served_model":"gpt-4o-2024","user":"Zoë","duration_ms":2.0,"iterations":1,"input_tokens":10,"output_tokens":5,"cost_usd":0.25,"finish_reason":"stop"}','{"events":[{"type":"agent.conversation.start","model":"gpt-4o","route":"family","reason":"OPENAI_API_KEY is set","time":1798761600.0,' || char(1) || '103c344c41eb2f1e","runner_source":"env-openai"},{"type":"agent.conversation.end","outcome":"success","time":1798761600.0,' || char(1) || '103c344c41eb2f1e","runner_source":"env-openai"}]}');
INSERT INTO "runs" VALUES('run_1a2ce8bd4007bd5d47e446fc','1798761601500000run_1a2ce8bd4007bd5d47e446fc',1,'gpt-4o','{"id":"run_1a2ce8bd4007bd5d47e446fc","trace_id":"c2a3d811736110e5781bcccea696762e","started":1798761601.5,"outcome":"error","key":"ann","model":"gpt-4o","route":"family","runner_source":"env-openai","provider":"openai","served_model":"gpt-4o-2024","duration_ms":2.0,"iterations":1,"input_tokens":10,"output_tokens":5,"finish_reason":"stop"}','{"events":[{"type":"agent.conversation.start","model":"gpt-4o","route":"family","reason":"OPENAI_API_KEY is set","time":1798761600.0,' || char(1) || '6116c6e9c999bf35","runner_source":"env-openai"},{"type":"agent.error","code":"upstream_error","message":"[not stored]","time":1798761600.0,' || char(1) || '6116c6e9c999bf35","runner_source":"env-openai"},{"type":"agent.conversation.end","outcome":"error","time":1798761600.0,' || char(1) || '6116c6e9c999bf35","runner_source":"env-openai"}]}');
INSERT INTO "runs" VALUES('run_1a2ce8bd4008c2e0718822ce','1798848000700000run_1a2ce8bd4008c2e0718822ce',3,'mine','{"id":"run_1a2ce8bd4008c2e0718822ce","trace_id":"7ca8c74107e66cb0e4b2b3f4d58d82ca","started":1798848000.7,"outcome":"success","key":"b:o","model":"mine","route":"family","runner_source":"env-openai","provider":"openai","served_model":"gpt-4o-2024","duration_ms":2.0,"iterations":1,"input_tokens":10,"output_tokens":5,"cost_usd":0.25,"finish_reason":"stop"}','{"events":[{"type":"agent.conversation.start","model":"mine","route":"family","reason":"OPENAI_API_KEY is set","time":1798761600.0,' || char(1) || '6386d2c96e0e819b","runner_source":"env-openai"},{"type":"agent.conversation.end","outcome":"success","time":1798761600.0,' || char(1) || '6386d2c96e0e819b","runner_source":"env-openai"}]}');
CREATE TABLE spend (
            account TEXT, period TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (account, period)) WITHOUT ROWID;
INSERT INTO "spend" VALUES('usd:ann','2027-01-01',250000000);
INSERT INTO "spend" VALUES('usd:ann','total',250000000);
INSERT INTO "spend" VALUES('usd:b:o','2027-01-02',250000000);
INSERT INTO "spend" VALUES('usd:b:o','total',250000000);
CREATE TABLE usage (
            dimension TEXT, day INTEGER, key TEXT, name TEXT,
            runs REAL, errors REAL, input REAL, output REAL, usd REAL, priced REAL, unpriced REAL,
            PRIMARY KEY (dimension, day, key, name)) WITHOUT ROWID;
INSERT INTO "usage" VALUES('model',20819,'ann','gpt-4o',2.0,1.0,20.0,10.0,0.25,1.0,1.0);
INSERT INTO "usage" VALUES('model',20820,'b:o','mine',1.0,0.0,10.0,5.0,0.25,1.0,0.0);
INSERT INTO "usage" VALUES('served_model',20819,'ann','gpt-4o-2024',2.0,1.0,20.0,10.0,0.25,1.0,1.0);
INSERT INTO "usage" VALUES('served_model',20820,'b:o','gpt-4o-2024',1.0,0.0,10.0,5.0,0.25,1.0,0.0);
INSERT INTO "usage" VALUES('user',20819,'ann','',1.0,1.0,10.0,5.0,0.0,0.0,1.0);
INSERT INTO "usage" VALUES('user',20819,'ann','Zoë',1.0,0.0,10.0,5.0,0.25,1.0,0.0);
INSERT INTO "usage" VALUES('user',20820,'b:o','',1.0,0.0,10.0,5.0,0.25,1.0,0.0);
CREATE INDEX runs_by_id ON runs (id);
CREATE INDEX runs_by_position ON runs (position);
CREATE INDEX runs_by_facet ON runs (facet, position);
CREATE INDEX entries_by_expiry ON entries (expires);
CREATE TRIGGER entry_added AFTER INSERT ON entries
            BEGIN UPDATE entries_size SET bytes = bytes + length(new.value); END;
CREATE TRIGGER entry_removed AFTER DELETE ON entries
            BEGIN UPDATE entries_size SET bytes = bytes - length(old.value); END;
COMMIT;
