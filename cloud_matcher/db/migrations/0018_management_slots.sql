-- A centre's management process holds a slot for its own name at the broker, but answers no door.
ALTER TABLE matchers ADD COLUMN is_management boolean NOT NULL DEFAULT false;
