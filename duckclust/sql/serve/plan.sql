SELECT json_serialize_plan(?::VARCHAR, optimize := false)
