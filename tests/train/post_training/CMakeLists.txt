troupe_test(post-training
  SOURCES dpo_test.cpp grpo_test.cpp losses_test.cpp rewards_test.cpp
  LIBRARIES cluster_test_main tiny_chat_model Troupe::train)
