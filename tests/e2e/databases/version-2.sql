-- Format version 2, as `sqlite3 jobs.db .dump` gave it, with the directory and the ids of its user
-- made variables. Job 1, a list, has failed in part, 2 was running, 3 has seen 1 end and waits for 2,
-- and 4 is held.
PRAGMA application_id = 1667330163;
PRAGMA user_version = 2;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE jobs (  id INTEGER PRIMARY KEY, name TEXT NOT NULL, uid INTEGER NOT NULL, user TEXT NOT NULL,  queue TEXT NOT NULL, state TEXT NOT NULL,  submitted INTEGER NOT NULL, started INTEGER, ended INTEGER,  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, vmem INTEGER NOT NULL, named_resources TEXT,  priority INTEGER NOT NULL, time_limit INTEGER,  array_first INTEGER, array_step INTEGER NOT NULL, n_tasks INTEGER NOT NULL,  at_once INTEGER NOT NULL, no_preempt INTEGER NOT NULL, whole_node INTEGER NOT NULL,  warn_signal INTEGER NOT NULL,  on_reclaim TEXT NOT NULL, retries INTEGER NOT NULL, retry_memory INTEGER NOT NULL,  caller TEXT, n_unmet_dependencies INTEGER NOT NULL, untouched_state TEXT NOT NULL,  n_waiting INTEGER NOT NULL, n_held INTEGER NOT NULL, n_running INTEGER NOT NULL,  n_suspended INTEGER NOT NULL, n_succeeded INTEGER NOT NULL, n_failed INTEGER NOT NULL,  n_cancelled INTEGER NOT NULL, n_borrowed INTEGER NOT NULL,  exit_status INTEGER, reason TEXT, message TEXT, array_indices TEXT, given INTEGER, held_by INTEGER, met_prerequisites TEXT, cancelled_for INTEGER, weight_kib INTEGER, suspended_by INTEGER, last_id INTEGER, no_requeue INTEGER, ready INTEGER);
INSERT INTO jobs VALUES(1,'sh',@UID@,'someone','default','failed',1798553494238764,1798553494242390,1798553494245180,1000,536870912,0,NULL,0,NULL,1,1,2,0,0,0,15,'auto',0,0,NULL,0,'waiting',0,0,0,0,1,1,0,0,2,'exited',NULL,'1,3',0,0,NULL,NULL,2,0,NULL,0,NULL);
INSERT INTO jobs VALUES(2,'sh',@UID@,'someone','default','running',1798553494247705,1798553494248500,NULL,2000,1073741824,0,NULL,0,7200000000,NULL,1,1,0,0,0,15,'auto',0,0,NULL,0,'waiting',0,0,1,0,0,0,0,0,NULL,NULL,NULL,NULL,0,0,NULL,NULL,2,0,NULL,0,NULL);
INSERT INTO jobs VALUES(3,'echo',@UID@,'someone','default','waiting',1798553494252716,NULL,NULL,1000,536870912,0,'{"licence":1}',0,3600000000,NULL,1,1,0,0,0,15,'auto',0,0,NULL,1,'waiting',1,0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,0,0,',1,',NULL,2,0,NULL,0,NULL);
INSERT INTO jobs VALUES(4,'true',@UID@,'someone','default','held',1798553494257201,NULL,NULL,3000,1610612736,0,NULL,0,NULL,NULL,1,1,0,0,0,15,'auto',0,0,NULL,0,'held',0,1,0,0,0,0,0,0,NULL,NULL,NULL,NULL,0,3,NULL,NULL,2,0,NULL,0,NULL);
CREATE TABLE launches (  job INTEGER PRIMARY KEY, token TEXT, description TEXT NOT NULL, environment TEXT NOT NULL,  script TEXT);
INSERT INTO launches VALUES(1,'0:a','{"command":["sh","-c","exit $((CAPSCHED_TASK_INDEX / 2 * 2))"],"directory":"@WORK@","name":"sh","output":"capsched-%j.%a.out","error":"capsched-%j.%a.out","umask":18,"gid":@GID@,"groups":[],"unlisted_groups":[],"ulimits":"8388608 -1 20000 20000 8388608 8388608 0 -1","terminal":false,"user_is_named":true}','["PATH=/usr/bin:/bin"]',NULL);
INSERT INTO launches VALUES(2,NULL,'{"command":["sh","-c","[ $CAPSCHED_ATTEMPT = 2 ] || sleep 1000"],"directory":"@WORK@","name":"sh","output":"capsched-%j.out","error":"capsched-%j.out","umask":18,"gid":@GID@,"groups":[],"unlisted_groups":[],"ulimits":"8388608 -1 20000 20000 8388608 8388608 0 -1","terminal":false,"user_is_named":true}','["PATH=/usr/bin:/bin"]',NULL);
INSERT INTO launches VALUES(3,NULL,'{"command":["echo","stored"],"directory":"@WORK@","name":"echo","output":"capsched-%j.out","error":"capsched-%j.out","umask":18,"gid":@GID@,"groups":[],"unlisted_groups":[],"ulimits":"8388608 -1 20000 20000 8388608 8388608 0 -1","terminal":false,"user_is_named":true,"after":[2],"after_any":[1]}','["PATH=/usr/bin:/bin"]',NULL);
INSERT INTO launches VALUES(4,NULL,'{"command":["true"],"directory":"@WORK@","name":"true","output":"capsched-%j.out","error":"capsched-%j.out","umask":18,"gid":@GID@,"groups":[],"unlisted_groups":[],"ulimits":"8388608 -1 20000 20000 8388608 8388608 0 -1","terminal":false,"user_is_named":true}','["PATH=/usr/bin:/bin"]',NULL);
CREATE TABLE tasks (  job INTEGER, task INTEGER, state TEXT NOT NULL, n_attempts INTEGER NOT NULL,  n_failures INTEGER NOT NULL, memory INTEGER NOT NULL, cancelling INTEGER NOT NULL,  suspended_by_user INTEGER NOT NULL, suspended_by_reclaim INTEGER NOT NULL, held_by INTEGER,  PRIMARY KEY (job, task)) WITHOUT ROWID;
INSERT INTO tasks VALUES(1,1,'succeeded',1,0,0,0,0,0,0);
INSERT INTO tasks VALUES(1,3,'failed',1,1,0,0,0,0,0);
INSERT INTO tasks VALUES(2,0,'running',1,0,0,0,0,0,0);
CREATE TABLE attempts (  job INTEGER, task INTEGER, attempt INTEGER, node TEXT NOT NULL, queue TEXT NOT NULL,  pid INTEGER, cgroup TEXT, borrowed INTEGER NOT NULL,  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, vmem INTEGER NOT NULL, named_resources TEXT,  started INTEGER NOT NULL, ended INTEGER, deadline_margin INTEGER,  reason TEXT, exit_code INTEGER, signal INTEGER, message TEXT,  cpu_time INTEGER, peak_memory INTEGER, peak_memory_without_cache INTEGER, peak_vmem INTEGER,  read_bytes INTEGER, written_bytes INTEGER, cpu_wait INTEGER, disk_wait INTEGER, time_limit INTEGER, no_preempt INTEGER, n_suspensions INTEGER, suspended_time INTEGER, suspended_since INTEGER, kept_time INTEGER, unbooked_kib_seconds INTEGER, ready INTEGER,  PRIMARY KEY (job, task, attempt)) WITHOUT ROWID;
INSERT INTO attempts VALUES(1,1,1,'n1','default',12179,'/sys/fs/cgroup/capsched.slice/capsched-tasks.service/queues/default/1.1.1',0,1000,536870912,0,NULL,1798553494242390,1798553494244886,NULL,'exited',0,NULL,NULL,1489,1576960,1576960,2654208,0,0,239,NULL,0,0,0,0,NULL,0,0,NULL);
INSERT INTO attempts VALUES(1,3,1,'n1','default',12180,'/sys/fs/cgroup/capsched.slice/capsched-tasks.service/queues/default/1.3.1',0,1000,536870912,0,NULL,1798553494242694,1798553494244928,NULL,'exited',2,NULL,NULL,1154,1642496,1642496,2654208,0,4096,99,NULL,0,0,0,0,NULL,0,0,NULL);
INSERT INTO attempts VALUES(2,0,1,'n1','default',12182,'/sys/fs/cgroup/capsched.slice/capsched-tasks.service/queues/default/2.0.1',0,2000,1073741824,0,NULL,1798553494248500,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,7200000000,0,0,0,NULL,0,0,NULL);
CREATE TABLE claims (  job INTEGER, task INTEGER, due INTEGER NOT NULL, boot TEXT NOT NULL,  PRIMARY KEY (job, task)) WITHOUT ROWID;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO settings VALUES('announced starts','7908860810688008130');
INSERT INTO settings VALUES('drain','no');
CREATE TABLE outside_use (  started INTEGER, is_unit INTEGER, name TEXT, queue TEXT, ended INTEGER NOT NULL,  cpu_time INTEGER NOT NULL, memory_kib_seconds INTEGER NOT NULL, gpu_time INTEGER NOT NULL,  PRIMARY KEY (started, is_unit, name, queue)) WITHOUT ROWID;
CREATE INDEX jobs_by_end ON jobs (ended);
CREATE INDEX attempts_running ON attempts (job) WHERE ended IS NULL;
CREATE INDEX jobs_by_cause ON jobs (cancelled_for) WHERE cancelled_for NOT NULL;
CREATE INDEX jobs_by_user ON jobs (user, ended);
CREATE INDEX jobs_by_name ON jobs (name, ended);
COMMIT;
