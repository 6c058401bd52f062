-- When the centre issued the desired state that the door last reported as being in force.
ALTER TABLE door_status ADD desired_state_issued_at timestamptz;
