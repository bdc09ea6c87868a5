-- The made-up next version, for the upgrade tests: a change of each kind that a release might make to tables.

ALTER TABLE @extschema@.bp_notification ADD COLUMN colour text;
ALTER TABLE @extschema@.bp_job ADD COLUMN weight integer NOT NULL DEFAULT 1;
CREATE INDEX _bp_device_by_label ON @extschema@.bp_device (label);

CREATE SEQUENCE @extschema@._bp_census_id;
CREATE TABLE @extschema@._bp_census (
    id      bigint PRIMARY KEY DEFAULT nextval('@extschema@._bp_census_id'),
    devices bigint NOT NULL
);
INSERT INTO @extschema@._bp_census (devices) SELECT count(*) FROM @extschema@.bp_device HAVING count(*) > 0;
