<?php
$redis = new Redis();
$redis->connect('redis');
$redis->auth(getenv('REDIS_PASSWORD'));
$redis->setNx('first release', getenv('RELEASE'));
the_post();
printf("%s: %s, release %s since %s", get_the_title(), get_the_content(), getenv('RELEASE'), $redis->get('first release'));
